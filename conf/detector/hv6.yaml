# One face of an HV detector.
channels: [A, B, C, D, E, F]
