"""Which way each channel's pulses point. A weak trace cannot show that by itself, but many events can."""

import numpy as np
from jaxtyping import Bool, Float

from cdms_jax.pulses.event import Measurement
from cdms_jax.pulses.faults import SILENT, Fault
from cdms_jax.pulses.flags import has

_SIGMAS = 4.0  # of a majority, beyond what noise gives
_MAJORITY = 0.3  # the least excess of one sign over the other, as a share of the events


def polarity_shown(
    measured: Measurement, is_physics: Bool[np.ndarray, " event"], expected: Float[np.ndarray, " channel"]
) -> Float[np.ndarray, " channel"]:
    """The one that the events were fitted with, unless most of them point the other way.

    Weak pulses show that in their fitted heights, or, if all channels are inverted and the fit finds nothing, in
    their extremes.
    """
    of_extremes = np.nan_to_num(np.sign(measured.height[is_physics])) * expected
    strong = ~has(measured.faults[is_physics], SILENT | Fault.FAINT | Fault.WEAK)
    by_the_strong = strong.any(axis=0) & ~(strong & (of_extremes > 0)).any(axis=0)
    inverted = _are_against(of_extremes, np.where(by_the_strong, 0, _SIGMAS))
    if measured.amplitudes is not None:
        of_fits = np.nan_to_num(np.sign(measured.amplitudes[is_physics, :, 0]))
        inverted |= _are_against(np.where(strong, of_extremes, of_fits), _SIGMAS)
    return np.where(inverted, -expected, expected)


def _are_against(votes: Float[np.ndarray, "event channel"], sigmas: np.ndarray | float) -> Bool[np.ndarray, " channel"]:
    return -votes.sum(axis=0) > np.maximum(_MAJORITY * len(votes), sigmas * np.sqrt(len(votes)))
