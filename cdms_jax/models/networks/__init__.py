"""Flax networks and their trainer."""
