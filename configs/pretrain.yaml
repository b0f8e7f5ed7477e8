# mBART from scratch: 6+6 layers of width 768, for several GPUs.
#   torchrun --nproc-per-node 8 -m nmt pretrain configs/pretrain.yaml
# The files here are toy examples. List your own, one entry for each language.
output: runs/pretrained
tokenizer: {vocab_size: 50000}
model: {preset: base}
data:
  max_length: 512
  train:
    # `documents` joins consecutive lines, up to each blank one. Leave it out for unrelated sentences.
    - {text: examples/data/mono.en, documents: true}
    - {text: examples/data/mono.de, documents: true}
  dev:
    - {text: examples/data/mono.dev.en, documents: true}
    - {text: examples/data/mono.dev.de, documents: true}
train:
  steps: 100000
  batch_tokens: 131072  # over all processes, however many they are
  schedule: wsd         # flat until the last fifth, so that `steps` can be raised on the way
