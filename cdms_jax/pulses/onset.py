"""Where in their traces pulses start, found without knowing the trigger."""

import numpy as np
from jaxtyping import Float, Real

from cdms_jax.pulses.noise import MAD_TO_SIGMA
from cdms_jax.pulses.settings import PulseSettings, block_length

_START_SHARE = 0.2
_NOISE_SIGMAS = 10.0
_QUIET_BLOCKS = 2  # at the trace's start, which give its level
_RISE_SHARE = 0.25  # of the trace: a drifting baseline takes longer to rise
_AGREEING_SHARE = 0.6
_FEWEST_TO_AVERAGE = 16


def starts(
    traces: Real[np.ndarray, "event channel sample"], settings: PulseSettings, sample_rate_hz: float
) -> Float[np.ndarray, " pulse"]:
    """The sample at which the clearest pulse of each event passes 20 %, for the events that have one."""
    size = block_length(traces.shape[2], sample_rate_hz, pretrigger=traces.shape[2])
    return _starts(_block_means(traces, size, settings.stale_samples)) * size + settings.stale_samples + (size - 1) / 2


def usual_start(
    traces: Real[np.ndarray, "event channel sample"], settings: PulseSettings, sample_rate_hz: float, spread: int
) -> tuple[float, int] | None:
    """The sample within `spread` of which most pulses start, and how many do. None if they do not agree.

    Pulses too weak to be seen one by one show in their mean.
    """
    found = starts(traces, settings, sample_rate_hz)
    votes = 1
    if len(traces) >= _FEWEST_TO_AVERAGE and len(found) < _AGREEING_SHARE * len(traces):
        with np.errstate(invalid="ignore"):
            of_mean = starts(traces.mean(axis=0, keepdims=True, dtype=np.float64), settings, sample_rate_hz)
        if not len(found):
            found = of_mean
            votes = len(traces)
        else:
            found = np.append(found, of_mean)
    if not len(found):
        return None
    middle = float(np.median(found))
    agreeing = int((np.abs(found - middle) <= spread).sum())
    return (middle, agreeing * votes) if agreeing >= _AGREEING_SHARE * len(found) else None


def _block_means(traces: np.ndarray, size: int, stale: int) -> Float[np.ndarray, "event channel block"]:
    count = (traces.shape[2] - stale) // size
    blocks = traces[..., stale : stale + count * size].reshape(*traces.shape[:2], count, size)
    with np.errstate(invalid="ignore", over="ignore"):
        means = blocks.mean(axis=3, dtype=np.float64)
    return np.where(np.isfinite(means).all(axis=2, keepdims=True), means, 0.0)


def _starts(means: Float[np.ndarray, "event channel block"]) -> Float[np.ndarray, " pulse"]:
    """In blocks."""
    if means.shape[2] <= 2 * _QUIET_BLOCKS:
        return np.empty(0)
    away = np.abs(means - means[..., :_QUIET_BLOCKS].mean(axis=2, keepdims=True))
    # Second differences are blind to a pulse's smooth tail.
    noise = MAD_TO_SIGMA * np.median(np.abs(np.diff(means, 2)), axis=2) / np.sqrt(6)
    heights = away.max(axis=2)
    clearest = np.where(heights > _NOISE_SIGMAS * noise, heights, 0.0)
    events = np.flatnonzero(clearest.any(axis=1))
    pulses = away[events, clearest[events].argmax(axis=1)]
    pulses /= pulses.max(axis=1, keepdims=True)
    block = np.arange(means.shape[2])
    peak = pulses.argmax(axis=1)
    below = np.where((pulses < _START_SHARE) & (block < peak[:, None]), block, -1).max(axis=1)
    rises = np.flatnonzero((below >= 0) & (peak - below < _RISE_SHARE * len(block)))
    under = pulses[rises, below[rises]]
    over = pulses[rises, below[rises] + 1]
    return below[rises] + (_START_SHARE - under) / (over - under)
