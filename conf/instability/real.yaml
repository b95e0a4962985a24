# As large as in the published scan.
gain: 0.2
working_point: 0.13
slips: 0.85
strays: 0.02
