# Paraphrases. Validation also reports BLEU against the source, which shows copying.
#   nmt finetune configs/paraphrase.yaml
output: runs/paraphrase
model: {init: facebook/bart-base}
data:
  train:
    - {source: examples/data/paraphrase.train.src, target: examples/data/paraphrase.train.tgt, task: paraphrase}
  dev:
    - {source: examples/data/paraphrase.dev.src, target: examples/data/paraphrase.dev.tgt}
