# The paper's DNN-10.
kind: mlp
depth: 10
