#!/usr/bin/env bash
# Upper Sorbian to German from the 60,000 pairs alone: sorbian.sh DATA RUNS [SETTING]...
source "$(dirname "$0")/common.sh"

train sorbian hsb de hsb-de "${@:3}"
score sorbian hsb de hsb-de
