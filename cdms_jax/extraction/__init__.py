"""From files or arrays of traces to a feature table."""
