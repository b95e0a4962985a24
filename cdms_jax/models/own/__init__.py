"""Users' own models: taking them in, and loading a run that was trained with one."""
