#!/usr/bin/env bash
# The main job on the toy corpora beside this file: tokenizer, pretraining, three fine-tunes, held-out scores.
set -euo pipefail
data=$(cd "$(dirname "$0")/data" && pwd)
runs=${1:-runs/demo-$(date +%Y%m%d-%H%M%S)}
heading() { printf '\n== %s\n' "$*"; }
scores() { nmt evaluate --hypothesis "$1" --reference "$2" --metrics bleu,chrf,rouge1 | cut -c -18 | paste -s; }

heading "Tokenizer"
nmt tokenizer "$data"/mono.{en,de} --output "$runs/tokenizer" --vocab-size 1000

heading "Pretraining by denoising, in two processes"
OMP_NUM_THREADS=1 torchrun --standalone --nproc-per-node 2 -m nmt pretrain \
    --text "$data/mono.en" --text "$data/mono.de" --output "$runs/pretrained" \
    device=cpu tokenizer.path="$runs/tokenizer" train.steps=200 train.batch_tokens=1024 \
    model.d_model=128 model.ffn_dim=256 model.encoder_layers=2 model.decoder_layers=2

finetune() {
    local task=$1 source=$2 target=$3 to=$4
    heading "Fine-tuning to $task"
    nmt finetune --task "$task" --from en --to "$to" --init "$runs/pretrained" --output "$runs/$task" \
        --source "$data/$task.train.$source" --target "$data/$task.train.$target" \
        device=cpu train.steps=200 train.batch_tokens=512

    local test=$data/$task.test
    nmt generate "$runs/$task" --input "$test.$source" --output "$runs/$task.out"
    paste "$test.$source" "$runs/$task.out" "$test.$target" |
        awk -F '\t' 'NR <= 2 { printf "\ninput      %s\noutput     %s\nreference  %s\n", $1, $2, $3 }'
    printf '\nHeld-out scores of the model:\n'
    scores "$runs/$task.out" "$test.$target"
    printf 'Of copying the input:\n'
    scores "$test.$source" "$test.$target"
}

finetune translate en de de
finetune paraphrase src tgt en
finetune summarize src tgt en
