#!/usr/bin/env bash
# What pretraining, back-translation and the model of sorbian.sh add to 5,000 pairs: lower_sorbian.sh DATA RUNS
source "$(dirname "$0")/common.sh"

lower=$data/lower_sorbian pretrained=$runs/dsb-pretrained german=$runs/cleaned/clean.de

# attempt RUN [ARGUMENT]...
attempt() {
    train lower_sorbian dsb de "$@"
    score lower_sorbian dsb de "$1"
}

# The German text is that of the Upper Sorbian pairs, which has a few of the dev and test sentences.
[[ -e $german ]] || nmt clean --source "$data/sorbian/train.hsb.gz" --target "$data/sorbian/train.de.gz" \
    --exclude "$lower/dev.de.gz" --exclude "$lower/test.de.gz" --output "$runs/cleaned"
nmt pretrain --text "$lower/mono.dsb.gz" --text "$german" --output "$pretrained" train.epochs=4 model.preset=micro \
    model.dropout=0 noise.mask_ratio=0.55 noise.mean_span_words=1.5 noise.random_ratio=0.3

attempt dsb-scratch "tokenizer.path='$pretrained/model'"
attempt dsb-tuned --init "$pretrained"

nmt backtranslate --source "$lower/train.dsb.gz" --target "$lower/train.de.gz" --text "$german" \
    --dev-source "$lower/dev.dsb.gz" --dev-target "$lower/dev.de.gz" --output "$runs/dsb-back" \
    --init "$pretrained" train.steps=1200
score lower_sorbian dsb de dsb-back

attempt dsb-transfer --init "$runs/hsb-de" train.epochs=12 model.dropout=0
