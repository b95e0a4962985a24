# One face of an HV detector.
defaults: [detector_settings, _self_]
channels: [A, B, C, D, E, F]
