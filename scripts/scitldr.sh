#!/usr/bin/env bash
# bart-base on SciTLDR: scitldr.sh DATA RUNS
source "$(dirname "$0")/common.sh"

# Freezing the embeddings and the lower encoder saves about a third of the time.
nmt finetune --init facebook/bart-base --task summarize --output "$runs/scitldr" \
    --source "$data/scitldr/train.src.gz" --target "$data/scitldr/train.tgt.gz" train.epochs=2 train.batch_tokens=256 \
    'model.freeze=[shared,encoder.embed_positions,encoder.layernorm_embedding,"encoder.layers.[012]"]'
