"""The multi-template amplitudes as features that a channel's gain moves in one way only.

Each channel gives the logarithm of its height, then its other amplitudes over that height. A gain, like the
energy, then only adds to the first, and the scan can show how far each kind of feature is to be trusted.
"""

import numpy as np
from jaxtyping import Array, Float


def shapes_of[Values: (np.ndarray, Array)](amplitudes: Values, height_noise: Values) -> Values:
    """For amplitudes (event, channel, template), in NumPy or in JAX."""
    library = amplitudes.__array_namespace__()
    # Adding the noise keeps a faint height positive, and cancels the bias that noise gives its logarithm.
    heights = library.hypot(library.maximum(amplitudes[..., :1], 0), height_noise[None, :, None])
    return library.concatenate([library.log(heights), amplitudes[..., 1:] / heights], axis=2)


def delay_direction(shape: Float[Array, "channel template"], generator: Array) -> Float[Array, "channel template"]:
    """How a pulse's features change when it comes later."""
    amplitudes = shape.at[:, 0].set(1)
    change = (generator * amplitudes[:, None]).sum(axis=2)
    return (change - amplitudes * change[:, :1]).at[:, 0].set(change[:, 0])
