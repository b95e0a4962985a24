model:
  kind: mlp
  dropout: 0.5
  batch_norm: true
  l1: 0.0
  l2: 0.0
  depth: 2
  width: 4
features:
- PCstart
- PFrise
- PCamp
target: null
split:
  kind: held_out
  positions_mm: null
  validation_share: 0.2
  inner_folds: 0
seeds: 1
first_seed: 0
trainer:
  epochs: 3
  batch_size: 128
  learning_rate: 0.001
  patience: null
refit: false
