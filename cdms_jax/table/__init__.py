"""What a feature table is: its record, derived columns, flags, runs and physics checks."""
