# Symbolic regression. Needs the extra 'symbolic'.
kind: symbolic
