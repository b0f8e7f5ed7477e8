#!/usr/bin/env bash
# bart-base on Disfl-QA: disflqa.sh DATA RUNS
source "$(dirname "$0")/common.sh"

train disflqa src tgt disflqa --init facebook/bart-base --task paraphrase train.minutes=8
score disflqa src tgt disflqa --precision auto
