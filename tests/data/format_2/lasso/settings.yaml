model:
  kind: lasso
  pca: null
  alpha: 0.0001
  target_scale_mm: 41.9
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
seeds: 2
first_seed: 0
refit: false
align_clocks: true
lines_kev: null
