"""Splits, evaluation, saved models and the paper's analyses. Nothing here draws."""
