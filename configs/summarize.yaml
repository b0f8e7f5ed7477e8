# Summaries. A source over the length limit is cut, and ROUGE-1 picks the best model.
#   nmt finetune configs/summarize.yaml
output: runs/summarize
model: {init: facebook/bart-base}
data:
  train:
    - {source: examples/data/summarize.train.src, target: examples/data/summarize.train.tgt, task: summarize}
  dev:
    - {source: examples/data/summarize.dev.src, target: examples/data/summarize.dev.tgt}
