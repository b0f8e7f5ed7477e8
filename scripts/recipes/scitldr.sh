#!/usr/bin/env bash
# bart-base on SciTLDR: scitldr.sh DATA RUNS
source "$(dirname "$0")/common.sh"

# Freezing the embeddings and the lower encoder spares them the backward pass.
nmt finetune --init facebook/bart-base --task summarize --output "$runs/scitldr" \
    --source "$data/scitldr/train.src.gz" --target "$data/scitldr/train.tgt.gz" \
    train.epochs=2 train.batch_tokens=256 data.dev_size=0 \
    'model.freeze=[shared,encoder.embed_positions,encoder.layernorm_embedding,"encoder.layers.[012]"]'
nmt generate "$runs/scitldr" --input "$data/scitldr/test.src.gz" --output "$runs/scitldr.tgt" \
    --length-penalty 0 --no-repeat-ngram 3 --precision auto
python "$scripts/published_scores.py" scitldr "$runs/scitldr.tgt" "$data/scitldr/test.jsonl.gz#references"
