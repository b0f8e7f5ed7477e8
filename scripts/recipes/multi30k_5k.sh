#!/usr/bin/env bash
# What monolingual text adds to Multi30k's first 5,000 pairs: multi30k_5k.sh DATA RUNS
source "$(dirname "$0")/common.sh"

for language in en de; do first 5000 "$captions/train.$language.gz" > "$runs/5k.$language"; done
pairs="source: '$runs/5k.en', target: '$runs/5k.de'" mono=$data/multi30k_mono/train

# attempt RUN [ARGUMENT]...
attempt() {
    nmt finetune --dev-source "$captions/dev.en.gz" --dev-target "$captions/dev.de.gz" --output "$runs/$1" "${@:2}"
    score multi30k en de "$1" --from en --to de
}

attempt 5k-scratch "data.train=[{$pairs}]" train.batch_tokens=1024 train.epochs=12 train.r_drop=2 train.weight_decay=0.3

pretrain_on_captions
attempt 5k-pretrained "data.train=[{$pairs}]" --init "$runs/pretrained" \
    train.batch_tokens=1024 train.epochs=8 train.r_drop=2

# Joint denoising: the model goes on restoring text while it learns to translate, both ways.
attempt 5k-joint --init "$runs/pretrained" train.steps=1300 train.lr=0.007 model.dropout=0.15 "data.train=[
    {$pairs, weight: 4}, {source: '$runs/5k.de', target: '$runs/5k.en', weight: 2},
    {text: '$mono.de.gz', weight: 3}, {text: '$mono.en.gz', weight: 1}]"

# Back-translation: real German, with the model's own English as its source.
first 50000 "$mono.de.gz" > "$runs/back.de"
nmt backtranslate --source "$runs/5k.en" --target "$runs/5k.de" --text "$runs/back.de" --exclude "$captions/test.de.gz" \
    --dev-source "$captions/dev.en.gz" --dev-target "$captions/dev.de.gz" --output "$runs/5k-back" \
    --reverse "$runs/5k-joint" --init "$runs/5k-joint" train.steps=700 train.lr=0.005 model.dropout=0.15
score multi30k en de 5k-back
