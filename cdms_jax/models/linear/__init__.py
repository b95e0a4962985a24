"""Least squares and its penalised and pruned forms."""
