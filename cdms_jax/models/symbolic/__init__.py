"""Symbolic regression, and formulas as arrays."""
