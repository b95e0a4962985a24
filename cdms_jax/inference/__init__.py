"""The saved run: prediction, checks of new data, and the checkpoint."""
