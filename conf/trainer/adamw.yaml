# Adam with decoupled weight decay on the kernels.
optimizer: adamw
