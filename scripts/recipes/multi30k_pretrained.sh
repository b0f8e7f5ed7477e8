#!/usr/bin/env bash
# Multi30k en-de after pretraining on captions: multi30k_pretrained.sh DATA RUNS
source "$(dirname "$0")/common.sh"

pretrain_on_captions
train multi30k en de tuned --init "$runs/pretrained" train.epochs=14 train.lr=0.007 train.r_drop=2 model.dropout=0.15
score multi30k en de tuned --beam 5
python "$scripts/published_scores.py" multi30k "$runs/tuned.de" "$captions/test.lc.tok.de.gz"
