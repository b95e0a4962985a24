# Keep split.positions_mm out of all fitting.
kind: held_out
