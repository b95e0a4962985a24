# The paper's DNN-2.
kind: mlp
depth: 2
