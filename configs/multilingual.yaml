# Several directions in one model, with denoising beside them. Decode with --from and --to.
#   nmt finetune configs/multilingual.yaml
output: runs/multilingual
data:
  temperature: 3  # small corpora are drawn more often than their size alone would have it
  train:
    - {source: examples/data/translate.train.en, target: examples/data/translate.train.de, both_directions: true}
    - {text: examples/data/mono.de}
  dev:
    - {source: examples/data/translate.dev.en, target: examples/data/translate.dev.de, both_directions: true}
