model:
  kind: symbolic
  inputs:
  - PCstart
  - PFrise
  max_length: 15
  generations: 3
  population: 300
  tolerance: 0.05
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
