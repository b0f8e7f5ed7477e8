# Goes on denoising an official model on your own text.
#   nmt pretrain configs/continue.yaml
output: runs/continued
model: {init: facebook/bart-base}  # or an mBART, which gains a tag for any language that it lacks
data:
  train: [{text: examples/data/mono.en}]
  dev: [{text: examples/data/mono.dev.en}]
