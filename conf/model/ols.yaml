# Ordinary least squares.
kind: ols
