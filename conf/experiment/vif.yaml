# @package _global_
# Sweep: the threshold of VIF pruning.
defaults:
  - override /model: pruned
align_clocks: false  # the data as published
features: timing
seeds: 50
hydra:
  sweeper:
    params:
      model.threshold: 10,30,100,300,1000,3000,10000
