"""Which way each channel's pulses point. A weak trace cannot show that by itself, but many events can."""

import numpy as np
from jaxtyping import Bool, Float

from cdms_jax.pulses.event import Measurement
from cdms_jax.pulses.faults import SILENT, Fault
from cdms_jax.pulses.flags import has

_SIGMAS = 4.0  # of a majority, beyond what noise gives
_MAJORITY = 0.3  # the least excess of one sign over the other, as a share of the events


def suspects(
    measured: Measurement, is_physics: Bool[np.ndarray, " event"], expected: Float[np.ndarray, " channel"]
) -> list[Bool[np.ndarray, " channel"]]:
    """Sets of channels that may point the other way than the events were fitted with.

    Weak pulses show that in their fitted heights, or, if so many channels are inverted that the fit finds nothing,
    in their extremes. A sagging baseline does the same to those, so only `fits_better` can decide.
    """
    if measured.amplitudes is None:  # the one-template fit alone takes each trace's own sign
        return []
    strong = ~has(measured.faults[is_physics], SILENT | Fault.FAINT | Fault.WEAK)
    if strong.all():
        return []
    of_extremes = np.nan_to_num(np.sign(measured.height[is_physics])) * expected
    of_fits = np.nan_to_num(np.sign(measured.amplitudes[is_physics, :, 0]))
    by_the_strong = strong.any(axis=0) & ~(strong & (of_extremes > 0)).any(axis=0)
    by_fits = _are_against(np.where(strong, of_extremes, of_fits), _SIGMAS)
    by_either = by_fits | _are_against(of_extremes, np.where(by_the_strong, 0, _SIGMAS))
    return [channels for channels in np.unique([by_fits, by_either], axis=0) if channels.any()]


def fits_better(one: Measurement, other: Measurement, is_physics: Bool[np.ndarray, " event"]) -> bool:
    """Whether the channels' pulses add up to more."""
    return bool(np.nan_to_num(one.significance - other.significance)[is_physics].sum() > 0)


def _are_against(votes: Float[np.ndarray, "event channel"], sigmas: np.ndarray | float) -> Bool[np.ndarray, " channel"]:
    return -votes.sum(axis=0) > np.maximum(_MAJORITY * len(votes), sigmas * np.sqrt(len(votes)))
