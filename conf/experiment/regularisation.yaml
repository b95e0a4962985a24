# @package _global_
# Sweep: dropout, BatchNorm and an L2 penalty on DNN-2.
defaults:
  - override /model: dnn2
align_clocks: false  # the data as published
features: reduced
seeds: 50
hydra:
  sweeper:
    params:
      model.dropout: 0,0.2,0.5
      model.batch_norm: true,false
      model.l2: 0,1e-3
