#!/usr/bin/env bash
# SAMSum from facebook/bart-base, in a third of an epoch: samsum.sh DATA RUNS
source "$(dirname "$0")/common.sh"

nmt finetune --init facebook/bart-base --task summarize --from en --to en --output "$runs/samsum" \
    --source "$data/samsum/train.json.gz#dialogue" --target "$data/samsum/train.json.gz#summary" \
    train.epochs=0.33 train.batch_tokens=256 data.dev_size=0 \
    'model.freeze=[shared,encoder.embed_positions,encoder.layernorm_embedding,"encoder.layers.[012]"]'
nmt generate "$runs/samsum" --input "$data/samsum/test.json.gz#dialogue" --output "$runs/samsum.txt" --precision auto
nmt evaluate --hypothesis "$runs/samsum.txt" --reference "$data/samsum/test.json.gz#summary" --to en \
    --metrics rouge1,rouge2,rougeL,rougeLsum
