# A steady detector.
slips: 0.0
