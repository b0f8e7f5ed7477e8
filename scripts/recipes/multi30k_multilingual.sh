#!/usr/bin/env bash
# One model from English to German, French and Czech: multi30k_multilingual.sh DATA RUNS
source "$(dirname "$0")/common.sh"

languages=(de fr cs) pairs=()
for language in "${languages[@]}"; do
    pairs+=(--source "$captions/train.en.gz" --target "$captions/train.$language.gz")
done
nmt finetune "${pairs[@]}" --output "$runs/multilingual" train.epochs=2 data.dev_size=0
for language in "${languages[@]}"; do
    score multi30k en "$language" multilingual --to "$language"
    python "$scripts/published_scores.py" language "$runs/multilingual.$language" "$captions/test.$language.gz"
done
