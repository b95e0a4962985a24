"""Feature and prediction tables."""
