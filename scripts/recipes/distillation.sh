#!/usr/bin/env bash
# One student, taught in four ways by the model of multi30k.sh: distillation.sh DATA RUNS
source "$(dirname "$0")/common.sh"

nmt generate "$runs/scratch" --precision auto --input "$captions/train.en.gz" --output "$runs/teacher.de"
outputs="data.train.0.target='$runs/teacher.de'" teacher="model.teacher='$runs/scratch'"

# student RUN [SETTING]...
student() {
    train multi30k en de "$1" "tokenizer.path='$runs/scratch/model'" \
        model.preset=micro train.steps=700 train.batch_tokens=1024 "${@:2}"
    score multi30k en de "$1"
}

student real-targets
student teachers-outputs "$outputs"
student token-level "$teacher"
student token-level-on-outputs "$teacher" "$outputs"
