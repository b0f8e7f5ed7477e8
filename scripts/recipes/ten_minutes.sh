#!/usr/bin/env bash
# Two corpora with no setting but the budget: ten_minutes.sh DATA RUNS
source "$(dirname "$0")/common.sh"

train alt en vi alt train.minutes=10
score alt en vi alt
train kyoto ja en kyoto train.minutes=10
score kyoto ja en kyoto
