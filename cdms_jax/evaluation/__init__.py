"""Splits, fits over folds, metrics, intervals and comparisons. Nothing here draws."""
