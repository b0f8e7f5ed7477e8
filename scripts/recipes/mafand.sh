#!/usr/bin/env bash
# Three small sets of news from scratch, by beam search and by minimum Bayes risk: mafand.sh DATA RUNS [SETTING]...
source "$(dirname "$0")/common.sh"

for pair in fr-bam fr-wol en-yor; do
    from=${pair%-*} to=${pair#*-}
    train "mafand/$to" "$from" "$to" "$pair" "${@:3}"
    score "mafand/$to" "$from" "$to" "$pair"
    echo "With --mbr 32"
    score "mafand/$to" "$from" "$to" "$pair" --mbr 32 --precision int8
done
