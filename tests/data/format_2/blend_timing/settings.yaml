model:
  kind: blend
  tolerance: 2.0
  line_width: 0.015
features: reduced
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
