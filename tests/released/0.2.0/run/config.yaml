output: run
seed: 1
device: cpu
tokenizer:
  vocab_size: 600
  algorithm: bpe
  extra_tokens: []
  character_coverage: 0.9995
model:
  architecture: mbart
  d_model: 32
  heads: 2
  ffn_dim: 64
  encoder_layers: 1
  decoder_layers: 1
  positions: 64
  activation: gelu
  scale_embedding: false
  dropout: 0.1
  attention_dropout: 0.0
  activation_dropout: 0.0
  freeze: []
  unfreeze: []
data:
  train:
  - source: train.en
    target: train.de
    source_language: en
    target_language: de
    task: translate
    noise: false
    documents: false
    both_directions: false
  dev:
  - source: dev.en
    target: dev.de
    source_language: en
    target_language: de
    task: translate
    noise: false
    documents: false
    both_directions: false
  max_length: 64
  temperature: 1.0
noise:
  mask_ratio: 0.35
  mean_span_words: 3.5
  random_ratio: 0.1
  delete_ratio: 0.0
  permute_ratio: 1.0
train:
  steps: 900
  batch_tokens: 512
  micro_batch_tokens: 704
  precision: fp32
  compile: false
  recompute: false
  optimizer: muon
  lr: 0.01
  weight_decay: 0.33
  adam_epsilon: 1.0e-08
  warmup_steps: 90
  schedule: linear
  label_smoothing: 0.1
  r_drop: 0.0
  clip_norm: 1.0
  reset_optimizer: true
  log_every: 100
  validate_every: 450
  save_minutes: 15.0
  keep: 1
  trackers: []
generate: {}
