# Sourced by the recipes, which all run as RECIPE.sh DATA RUNS. docs/results.md describes the folder DATA.
set -euo pipefail
data=${1:?Give the folder of corpora, then a folder for the runs.} runs=${2:?Give a folder for the runs.}
scripts=$(dirname "$0") captions=$data/multi30k
mkdir -p "$runs"

# train SET FROM TO RUN [ARGUMENT]...: fine-tunes on a set's training pairs, and validates on its dev pairs.
train() {
    nmt finetune --source "$data/$1/train.$2.gz" --target "$data/$1/train.$3.gz" \
        --dev-source "$data/$1/dev.$2.gz" --dev-target "$data/$1/dev.$3.gz" --output "$runs/$4" "${@:5}"
}

# score SET FROM TO RUN [OPTION]...: writes the test set's outputs to RUNS/RUN.TO, and prints their scores.
score() {
    nmt generate "$runs/$4" --input "$data/$1/test.$2.gz" --output "$runs/$4.$3" "${@:5}"
    echo "$4, $1 $2-$3"
    nmt evaluate --hypothesis "$runs/$4.$3" --reference "$data/$1/test.$3.gz" --metrics bleu,chrf
}

# A finished run is not repeated, so the recipes share this one.
pretrain_on_captions() {
    nmt pretrain --text "$data/multi30k_mono/train.en.gz" --text "$data/multi30k_mono/train.de.gz" \
        --output "$runs/pretrained" model.preset=micro train.epochs=3
}

# first N FILE.gz
first() { gzip -dc "$2" | sed -n "1,$1p"; }
