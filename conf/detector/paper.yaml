# The five live channels of the published scan.
channels: [A, B, C, D, F]
