# @package _global_
# Sweep: the strength of Ridge's penalty.
defaults:
  - override /model: ridge
align_clocks: false  # the data as published
seeds: 50
hydra:
  sweeper:
    params:
      features: reduced,timing
      model.alpha: 1e-2,1e-1,1,10,100,1000
