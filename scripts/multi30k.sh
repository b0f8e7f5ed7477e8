#!/usr/bin/env bash
# Ten minutes from text to a score: multi30k.sh DATA RUNS. docs/benchmarks.md describes the folder DATA.
set -euo pipefail
data=$1 runs=$2

torchrun --standalone --nproc-per-node 2 -m nmt pretrain --output "$runs/pretrained" \
    --text "$data/multi30k_mono/train.en.gz" --text "$data/multi30k_mono/train.de.gz" model.preset=tiny train.minutes=3
nmt finetune --init "$runs/pretrained" --output "$runs/en-de" train.minutes=7 \
    --source "$data/multi30k/train.en.gz" --target "$data/multi30k/train.de.gz" \
    --dev-source "$data/multi30k/dev.en.gz" --dev-target "$data/multi30k/dev.de.gz"
nmt evaluate "$runs/en-de" --source "$data/multi30k/test.en.gz" --reference "$data/multi30k/test.de.gz"
