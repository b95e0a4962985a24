model:
  kind: lasso
  pca: null
  alpha: 0.0001
  target_scale_mm: 41.9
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
seeds: 2
first_seed: 0
trainer:
  epochs: 500
  batch_size: 128
  learning_rate: 0.001
  patience: null
refit: false
