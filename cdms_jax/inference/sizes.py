"""The sizes of pulse that a model of plain amplitudes serves.

Among many features, a pulse of a third the size lies hardly farther from the training events, but is placed wholly
wrong. So the summed height has limits of its own.
"""

import numpy as np
from jaxtyping import Bool, Float

from cdms_jax import features

_HEIGHTS = ("amp", "amp0")
_NEARLY_ALL = (0.005, 0.995)
_MARGIN = 0.25


def limits_of(x: Float[np.ndarray, "event feature"], names: tuple[str, ...]) -> Float[np.ndarray, " 2"] | None:
    """None if no feature is a height."""
    if not (heights := _heights(names)):
        return None
    low, high = np.quantile(x[:, heights].sum(axis=1), _NEARLY_ALL)
    return np.array([low - _MARGIN * abs(low), high + _MARGIN * abs(high)])


def are_beyond(
    limits: Float[np.ndarray, " 2"], x: Float[np.ndarray, "event feature"], names: tuple[str, ...]
) -> Bool[np.ndarray, " event"]:
    size = x[:, _heights(names)].sum(axis=1)
    return (size < limits[0]) | (size > limits[1])


def _heights(names: tuple[str, ...]) -> list[int]:
    return [place for place, name in enumerate(names) if (parsed := features.parse(name)) and parsed[1] in _HEIGHTS]
