"""The joint fit of M templates to each of N channels, at one delay, under the noise's cross-spectral density.

With V an event's spectra, J their noise and S the templates, the amplitudes minimise
χ² = Σ (V − a S)† J⁻¹ (V − a S), summed over the positive and negative frequencies of the band, without DC.
"""

import functools
import operator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float

from cdms_jax.pulses.delays import at_all_delays, best_delay, phases
from cdms_jax.pulses.multi_filter import MultiFilter
from cdms_jax.pulses.settings import Windows
from cdms_jax.runtime import matmul

_CHI2_SIGMAS = 6.0  # noise alone is never this far above its degrees of freedom
_EXTRA_TRIALS_SIGMAS = 1.0  # a second pulse is looked for at many more delays than the first
# Sensors bend large pulses, and the rules on shape see their pile-up. So the allowance for mismatch grows with size.
_LARGE_SIGMAS = 500.0
_MOST_WIDENING = 3.0
_LOUDEST = 9.0  # noise power over the calibration's, beyond which it is a fault and is not allowed for
_QUIET_SHARE = 0.1  # of what the other channels lead one to expect
_LEAST_LIVE_SHARE = 0.3


class MultiFit(NamedTuple):
    amplitudes: Float[Array, "channel template"]  # NaN for a channel that is left out
    delay: Float[Array, ""]  # in samples
    chi2: Float[Array, ""]  # over its degrees of freedom
    significance: Float[Array, ""]  # of the mean event at that delay, in standard deviations of its noise
    bad: Bool[Array, ""]  # whether more is left over than noise and the templates' mismatch explain
    quiet: Bool[Array, " channel"]  # far below the other channels
    silent: Bool[Array, " channel"]  # and by more than noise explains


def fit(
    spectra: Complex[Array, "channel frequency"], at_trigger: Bool[Array, ""], multi: MultiFilter, windows: Windows
) -> MultiFit:
    """Fit an event whose pulses point up, at the delay where it is most like the mean event, or at the trigger.

    χ² itself is a poor guide to the delay, since the templates can mimic one.
    """
    fitted = multi.heights > 0
    low = jnp.where(fitted[:, None], spectra[:, : multi.templates.shape[-1]], 0)
    observed = jnp.stack([low.real, low.imag], axis=1)
    weighted = _weighted(observed, multi)
    delay = jnp.where(at_trigger, 0.0, best_delay(_joined(weighted[-1]), windows, windows.max_delay))
    aligned = _advanced(weighted, delay, windows.samples)
    projections = jnp.sum(multi.templates * aligned[:-1, None], axis=(2, 3)).reshape(-1)
    amplitudes = matmul(multi.covariance, projections)
    explained = jnp.sum(amplitudes * projections)
    power = jnp.sum(observed * weighted[:-1], axis=(0, 1))
    chi2 = jnp.maximum(power.sum() - explained, 0.0)
    left_over = aligned[-1] - matmul(amplitudes, multi.overlaps).reshape(2, -1)
    amplitudes = jnp.where(fitted[:, None], amplitudes.reshape(len(fitted), -1), jnp.nan)

    loudness = _loudness(power, fitted)
    sigma = jnp.sqrt(loudness)
    bad = _is_bad(chi2 / loudness, _joined(left_over / sigma), explained / loudness, multi, windows)
    quiet, silent = _missing_channels(amplitudes[:, 0] / sigma, multi, windows)
    significance = aligned[-1, 0].sum() / sigma
    return MultiFit(amplitudes, delay, chi2 / multi.degrees_of_freedom, significance, bad, quiet, silent)


def _weighted(observed: Float[Array, "channel 2 frequency"], multi: MultiFilter) -> Float[Array, "row 2 frequency"]:
    """Written out, the sum is one loop. As a reduction it would store every product first."""
    terms = [multi.weights[:, :, *place] * observed[place][None, None] for place in np.ndindex(observed.shape[:2])]
    return functools.reduce(operator.add, terms)


def _loudness(power: Float[Array, " frequency"], fitted: Bool[Array, " channel"]) -> Float[Array, ""]:
    """The event's noise power over the calibration's, in the upper half of the band, where pulses have little.

    Noise differs from day to day, and an event is judged against its own.
    """
    loudness = power[len(power) // 2 :].mean() / (2 * fitted.sum())
    return jnp.where((loudness > 1) & (loudness < _LOUDEST), loudness, 1.0)


def _is_bad(
    chi2: Float[Array, ""],
    left_over: Complex[Array, " frequency"],
    explained: Float[Array, ""],
    multi: MultiFilter,
    windows: Windows,
) -> Bool[Array, ""]:
    """Whether χ² is too large, or a second pulse would lower it too much.

    The second test sees pile-up that thousands of degrees of freedom hide from the first.
    """
    limits = windows.limits
    degrees = multi.degrees_of_freedom
    large = jnp.minimum(jnp.sqrt(explained) / _LARGE_SIGMAS, _MOST_WIDENING)
    allowed = (limits.mismatch * (1 + large) + multi.mismatch) ** 2 * explained
    noise_limit = jnp.maximum(limits.chi2 * degrees, degrees + _CHI2_SIGMAS * jnp.sqrt(2 * degrees))
    second_pulse = (at_all_delays(left_over) ** 2 / multi.unexplained * _watched(len(multi.unexplained), windows)).max()
    second_limit = limits.fit_sigmas + _EXTRA_TRIALS_SIGMAS
    return (chi2 > noise_limit + allowed) | (second_pulse > second_limit**2 + allowed)


def _watched(delays: int, windows: Windows) -> Float[np.ndarray, " delay"]:
    """1 for the delays at which a second pulse would do harm."""
    delay = np.arange(delays) * windows.samples / delays
    reach = max(windows.watch - windows.trigger, windows.trigger - windows.baseline[0])
    return (np.minimum(delay, windows.samples - delay) <= reach).astype(np.float32)


def _missing_channels(
    heights: Float[Array, " channel"], multi: MultiFilter, windows: Windows
) -> tuple[Bool[Array, " channel"], Bool[Array, " channel"]]:
    """The channels that are quiet, and those that are silent."""
    expected = multi.heights * jnp.nanmean(heights / multi.heights)
    noise = jnp.sqrt(jnp.diagonal(multi.covariance)[:: multi.templates.shape[1]])
    quiet = heights < _QUIET_SHARE * expected
    return quiet, quiet & (heights < _LEAST_LIVE_SHARE * expected - windows.limits.fit_sigmas * noise)


def _joined(parts: Float[Array, "2 frequency"]) -> Complex[Array, " frequency"]:
    return jax.lax.complex(parts[0], parts[1])


def _advanced(
    parts: Float[Array, "row 2 frequency"], delay: Float[Array, ""], samples: int
) -> Float[Array, "row 2 frequency"]:
    """Times e^(iωd), which moves a pulse this many samples earlier."""
    cosine, sine = phases(delay, parts.shape[2], samples)[:, None, None]
    return parts * cosine + parts[:, ::-1] * np.array([[[-1], [1]]], np.float32) * sine
