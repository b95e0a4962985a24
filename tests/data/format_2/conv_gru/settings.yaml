model:
  kind: conv_gru
  dropout: 0.0
  batch_norm: true
  l1: 0.0
  l2: 0.0
  filters: 2
  units: 2
  width:
  - 2
features:
- PCstart
- PFrise
- PCamp
without_channels: []
target: null
split:
  kind: held_out
  positions_mm: null
  validation_share: 0.2
  inner_folds: 13
seeds: 1
first_seed: 0
refit: false
align_clocks: true
lines_kev: null
trainer:
  epochs: 3
  batch_size: 128
  learning_rate: 0.001
  patience: null
  optimizer: adam
  weight_decay: 0.01
  schedule: constant
  loss: rmse
  huber_mm: 1.0
  tensorboard: false
