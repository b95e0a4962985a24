# The paper's DNN-5.
kind: mlp
depth: 5
