model:
  kind: sinh
  column: PCr20
  minus: null
features: auto
target: null
split:
  kind: held_out
  positions_mm: null
  validation_share: 0.2
  inner_folds: 0
seeds: 1
first_seed: 0
trainer:
  epochs: 500
  batch_size: 128
  learning_rate: 0.001
  patience: null
refit: false
