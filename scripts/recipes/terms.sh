#!/usr/bin/env bash
# The model of multi30k.sh, without and with a glossary taken from the test references: terms.sh DATA RUNS
source "$(dirname "$0")/common.sh"

terms=$runs/terms.tsv
python "$scripts/reference_terms.py" make "$captions"/test.{en,de}.gz "$captions"/train.{en,de}.gz > "$terms"
score multi30k en de scratch
python "$scripts/reference_terms.py" count "$captions/test.en.gz" "$runs/scratch.de" "$terms"
score multi30k en de scratch --terms "$terms"
python "$scripts/reference_terms.py" count "$captions/test.en.gz" "$runs/scratch.de" "$terms"
