model:
  kind: sinh
  column: PCr20
  minus: null
features: auto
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
