# DNN-2 with L1 and L2 penalties in place of dropout.
kind: mlp
dropout: 0.0
l1: 1.0e-3
l2: 1.0e-3
