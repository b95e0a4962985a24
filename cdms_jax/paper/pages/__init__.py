"""The sections of the paper's study."""
