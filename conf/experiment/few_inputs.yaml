# @package _global_
# One run: DNN-2 on three columns.
defaults:
  - override /model: dnn2
align_clocks: false  # the data as published
features: [PCstart, PArise, PFstart]
