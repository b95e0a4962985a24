"""The noise under pulses, from what a fit leaves of their traces.

A fit takes some noise with it, most of all at the low frequencies that matter. And it leaves some pulse behind, where
its templates fall short. So the times at which too much is left are faded out, and the rest is compared with what
the present estimate of the noise would leave after the same fit and fade.
"""

import numpy as np
from jaxtyping import Complex, Float, Inexact

from cdms_jax.pulses import components
from cdms_jax.pulses.noise import LOW_SHARE, ordinary

_QUIET_PERCENTILE = 25  # of the times in a trace, at least this many hold noise alone
_TOLERATED = 1.15  # variance, over that at the quiet times
_LEAST_LEFT = 0.01  # of the noise at one frequency, below which nothing can be told of it
_SMOOTHING = 16  # the fade changes over this part of the trace


def noise_like(
    templates: Complex[np.ndarray, "channel template frequency"],
    spectra: Complex[np.ndarray, "event channel frequency"],
    power: Float[np.ndarray, "channel frequency"],
) -> Complex[np.ndarray, "kept channel frequency"]:
    """Spectra whose power and coherence are a better estimate of the noise's than `power` is."""
    channels = list(zip(templates, spectra.swapaxes(0, 1), power, strict=True))
    residuals = ordinary(np.stack([components.residuals(*channel) for channel in channels], axis=1), power)
    fade = _fade(residuals, power)
    taken = np.array([components.noise_taken(own, noise) for own, _, noise in channels])
    expected = _faded_power(power, fade) - (np.abs(_faded(taken, fade)) ** 2).sum(axis=1)
    expected[:, 0] = power[:, 0]
    return _faded(residuals, fade) * np.sqrt(power / np.maximum(expected, _LEAST_LEFT * power)).astype(np.float32)


def _fade(
    residuals: Complex[np.ndarray, "event channel frequency"], power: Float[np.ndarray, "channel frequency"]
) -> Float[np.ndarray, " time"]:
    """1 where noise alone is left, and near 0 where the fit falls short."""
    bins = residuals.shape[2]
    low = max(2, bins // LOW_SHARE)
    white = residuals[..., :low] / np.sqrt(power[:, :low]).astype(np.float32)
    variance = np.fft.irfft(white, 2 * low).var(axis=0).mean(axis=0)
    limit = _TOLERATED * np.percentile(variance, _QUIET_PERCENTILE)
    coarse = np.where(variance > limit, limit / np.maximum(variance, np.finfo(np.float32).tiny), 1.0) ** 2
    fade = np.interp(np.arange(2 * bins) / bins, np.arange(2 * low) / low, coarse, period=2)
    bell = np.hanning(2 * (bins // _SMOOTHING) + 3)
    return np.convolve(np.pad(fade, len(bell) // 2, mode="wrap"), bell / bell.sum(), "valid").astype(np.float32)


def _faded(spectra: Inexact[np.ndarray, "*axes frequency"], fade: np.ndarray) -> Complex[np.ndarray, "*axes frequency"]:
    return np.fft.rfft(np.fft.irfft(spectra, len(fade)) * fade)[..., :-1]


def _faded_power(power: Float[np.ndarray, "channel frequency"], fade: np.ndarray) -> np.ndarray:
    """Of noise without DC. A product in time multiplies the autocorrelations too."""
    overlap = np.fft.irfft(np.abs(np.fft.rfft(fade.astype(float))) ** 2) / len(fade)
    return _faded(np.pad(power[:, 1:], ((0, 0), (1, 0))), overlap).real
