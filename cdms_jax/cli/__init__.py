"""Arguments and Hydra overrides to library calls."""
