# The five live channels of the published scan.
defaults: [detector_settings, _self_]
channels: [A, B, C, D, F]
