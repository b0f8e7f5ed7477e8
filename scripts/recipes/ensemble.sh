#!/usr/bin/env bash
# Three Multi30k models that differ in their seed, alone and as an ensemble: ensemble.sh DATA RUNS [SETTING]...
source "$(dirname "$0")/common.sh"

train multi30k en de seed1 seed=1 "${@:3}"
for seed in 2 3; do
    train multi30k en de "seed$seed" "seed=$seed" "tokenizer.path='$runs/seed1/model'" "${@:3}"
done
for seed in 1 2 3; do
    score multi30k en de "seed$seed"
done
echo "The three together"
nmt evaluate "$runs/seed1" --ensemble "$runs/seed2" --ensemble "$runs/seed3" \
    --source "$captions/test.en.gz" --reference "$captions/test.de.gz" --metrics bleu,chrf
