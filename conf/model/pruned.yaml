# Least squares after pruning by variance inflation factor.
kind: pruned
