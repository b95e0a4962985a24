# @package _global_
# One run: DNN-2, stopped when validation no longer improves.
defaults:
  - override /model: dnn2
align_clocks: false  # the data as published
features: reduced
trainer:
  patience: 25
