# Least squares with a penalty on the absolute weights, which sets some to zero.
kind: lasso
