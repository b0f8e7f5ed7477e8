# One direction, from scratch. Add --init runs/pretrained to start from a pretrained model.
#   nmt finetune configs/translate.yaml
output: runs/en-de
data:
  train: [{source: examples/data/translate.train.en, target: examples/data/translate.train.de}]
  dev: [{source: examples/data/translate.dev.en, target: examples/data/translate.dev.de}]
train: {minutes: 10}
