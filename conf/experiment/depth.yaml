# @package _global_
# Sweep: the paper's three networks.
defaults:
  - override /model: dnn2
align_clocks: false  # the data as published
features: reduced
seeds: 50
hydra:
  sweeper:
    params:
      model: dnn2,dnn5,dnn10
