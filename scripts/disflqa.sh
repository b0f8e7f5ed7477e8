#!/usr/bin/env bash
# Eight minutes of bart-base on Disfl-QA: disflqa.sh DATA RUNS. docs/benchmarks.md describes the folder DATA.
set -euo pipefail
data=$1/disflqa runs=$2

nmt finetune --init facebook/bart-base --task paraphrase --output "$runs/disflqa" train.minutes=8 \
    --source "$data/train.src.gz" --target "$data/train.tgt.gz" \
    --dev-source "$data/dev.src.gz" --dev-target "$data/dev.tgt.gz"
nmt evaluate "$runs/disflqa" --source "$data/test.src.gz" --reference "$data/test.tgt.gz"
