"""Whole jobs, as the Python API and the commands offer them."""
