# Keep each position out in turn.
kind: leave_one_out
