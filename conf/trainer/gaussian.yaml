# The Gaussian likelihood, with a head that learns each event's sigma.
loss: gaussian
