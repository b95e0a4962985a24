# The default: forward models and least squares, weighted on left-out positions.
kind: blend
