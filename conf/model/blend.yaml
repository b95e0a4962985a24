# The default: forward models and kernel ridge regressions, weighted on left-out positions.
kind: blend
