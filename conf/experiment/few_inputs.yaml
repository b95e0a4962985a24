# @package _global_
# One run: DNN-2 on three columns.
defaults:
  - override /model: dnn2
features: [PCstart, PArise, PFstart]
