# Least squares with a penalty on the squared weights.
kind: ridge
