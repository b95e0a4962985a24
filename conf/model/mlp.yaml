# A multilayer perceptron.
kind: mlp
