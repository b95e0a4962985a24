"""Traces with known truth."""
