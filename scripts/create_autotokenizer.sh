#!/usr/bin/env bash
# YANMTT's command line: FILES VOCAB_SIZE OUT_DIR albert|mbart EXTRA_TOKENS N_SENTENCES CHAR_COVERAGE
PATH=$PATH:$(dirname "$0")/../.venv/bin
command=$(command -v nmt) || { echo "Install nmt first: make install" >&2; exit 1; }
exec "$(dirname "$command")/python" -m nmt.cli.yanmtt tokenizer "$@"
