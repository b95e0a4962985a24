"""Pure functions of one trace, and the one place (`batch`) that maps them over events and channels."""
