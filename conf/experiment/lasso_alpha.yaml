# @package _global_
# Sweep: the strength of the Lasso's penalty.
defaults:
  - override /model: lasso
align_clocks: false  # the data as published
seeds: 50
hydra:
  sweeper:
    params:
      features: reduced,timing
      model.alpha: 1e-6,1e-5,1e-4,1e-3,1e-2
