#!/usr/bin/env bash
# Sequence-level distillation from the model of multi30k.sh: distillation.sh DATA RUNS
source "$(dirname "$0")/common.sh"

nmt generate "$runs/scratch" --precision auto --input "$captions/train.en.gz" --output "$runs/teacher.de"
student=(train.steps=700 train.batch_tokens=1024)

train multi30k en de untaught "${student[@]}"
score multi30k en de untaught
train multi30k en de taught "${student[@]}" "data.train.0.target='$runs/teacher.de'"
score multi30k en de taught
