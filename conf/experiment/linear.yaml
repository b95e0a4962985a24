# @package _global_
# Sweep: the paper's grid of linear models.
defaults:
  - override /model: ols
align_clocks: false  # the data as published
seeds: 50
hydra:
  sweeper:
    params:
      model: ols,ridge,lasso
      features: reduced,timing,full
      model.pca: null,0.999
