# The large network of the authors' later studies.
kind: mlp
depth: 6
width: [80, 100, 50, 25, 10]
dropout: 0.0
