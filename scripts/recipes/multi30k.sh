#!/usr/bin/env bash
# Multi30k en-de from the pairs alone: multi30k.sh DATA RUNS
source "$(dirname "$0")/common.sh"

train multi30k en de scratch train.epochs=24
score multi30k en de scratch --beam 5
python "$scripts/published_scores.py" multi30k "$runs/scratch.de" "$captions/test.lc.tok.de.gz"
