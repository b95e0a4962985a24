"""The joint fit of M templates to each of N channels, at one delay, under the noise's cross-spectral density.

With V an event's spectra, J their noise and S the templates, the amplitudes minimise
χ² = Σ (V − a S)† J⁻¹ (V − a S), summed over the positive and negative frequencies of the band, without DC.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float

from cdms_jax.pulses.delays import at_all_delays, best_delay, phases
from cdms_jax.pulses.settings import Windows
from cdms_jax.runtime import matmul

_CHI2_SIGMAS = 6.0  # noise alone is never this far above its degrees of freedom
_EXTRA_TRIALS_SIGMAS = 1.0  # a second pulse is looked for at many more delays than the first
# Sensors bend large pulses, and the rules on shape see their pile-up. So the allowance for mismatch grows with size.
_LARGE_SIGMAS = 500.0
_MOST_WIDENING = 3.0
_LEAST_UNEXPLAINED = 0.01  # a second pulse on top of the first cannot be told from it
_QUIET_SHARE = 0.1  # of what the other channels lead one to expect
_LEAST_LIVE_SHARE = 0.3


class MultiFilter(NamedTuple):
    """Templates and noise in the form that the fit uses. All is zero for a channel that is left out.

    Real and imaginary parts lie along an axis of their own, as XLA does not vectorise complex numbers.
    """

    # The rows of 2 J⁻¹, which counts the negative frequencies too, and then the filter for the mean event.
    weights: Float[Array, "row 2 channel 2 frequency"]
    templates: Float[Array, "channel template 2 frequency"]
    covariance: Float[Array, "amplitude amplitude"]  # of the amplitudes, a channel at a time
    heights: Float[Array, " channel"]  # of the mean event
    overlaps: Float[Array, "amplitude part"]  # the filter for the mean event, applied to each template
    unexplained: Float[Array, " delay"]  # the share of a second pulse at each delay that the fit would leave over
    degrees_of_freedom: Float[Array, ""]
    mismatch: Float[Array, ""]  # the share of a pulse that these templates may fail to describe


class MultiFit(NamedTuple):
    amplitudes: Float[Array, "channel template"]  # NaN for a channel that is left out
    delay: Float[Array, ""]  # in samples
    chi2: Float[Array, ""]  # over its degrees of freedom
    significance: Float[Array, ""]  # of the mean event at that delay, in standard deviations of the noise
    bad: Bool[Array, ""]  # whether more is left over than noise and the templates' mismatch explain
    quiet: Bool[Array, " channel"]  # far below the other channels
    silent: Bool[Array, " channel"]  # and by more than noise explains


def amplitude_covariance(
    templates: Complex[np.ndarray, "channel template frequency"],
    inverse_noise: Complex[np.ndarray, "channel channel frequency"],
) -> Float[np.ndarray, "amplitude amplitude"]:
    """The inverse of the templates' overlaps under the noise."""
    channels, count, _ = templates.shape
    rows = [
        (own.conj() @ (weights[:, None] * templates).reshape(channels * count, -1).T).real
        for own, weights in zip(templates, inverse_noise, strict=True)
    ]
    return np.linalg.inv(np.concatenate(rows))


def design(
    templates: Complex[np.ndarray, "fitted template frequency"],
    noise: Complex[np.ndarray, "fitted fitted frequency"],
    inverse_noise: Complex[np.ndarray, "fitted fitted frequency"],
    heights: Float[np.ndarray, " fitted"],
    places: Float[np.ndarray, "channel fitted"],
    mismatch: float,
) -> MultiFilter:
    """`heights` are the mean event's first amplitudes. `places` has a 1 where a fitted channel is in an event."""
    fitted, count, bins = templates.shape
    matched = _mean_event_filter(heights[:, None] * templates[:, 0], noise)
    overlaps = (matched[:, None] * templates).reshape(fitted * count, bins)
    covariance = amplitude_covariance(templates, inverse_noise)
    mimicked = bins * np.fft.irfft(overlaps, 2 * bins)
    unexplained = 1 - (mimicked * (covariance @ mimicked)).sum(axis=0)
    amplitude_places = np.kron(places, np.eye(count))
    rows = np.concatenate([np.tensordot(places, inverse_noise, 1), matched[None]])
    weights = (places @ rows).astype(np.complex64)
    arrays = {
        "weights": np.stack([_parts(weights.conj()), _parts(1j * weights.conj())], axis=1),
        "templates": np.tensordot(places, _parts(templates), 1),
        "covariance": amplitude_places @ covariance @ amplitude_places.T,
        "heights": places @ heights,
        "overlaps": amplitude_places @ _parts(overlaps).reshape(len(overlaps), -1),
        "unexplained": np.maximum(unexplained, _LEAST_UNEXPLAINED),
        "degrees_of_freedom": fitted * (2 * (bins - 1) - count),
        "mismatch": mismatch,
    }
    return MultiFilter(**{name: jax.device_put(np.asarray(values, np.float32)) for name, values in arrays.items()})


def _mean_event_filter(
    mean_event: Complex[np.ndarray, "fitted frequency"], noise: Complex[np.ndarray, "fitted fitted frequency"]
) -> Complex[np.ndarray, "fitted frequency"]:
    """Gives noise a variance of 1.

    The channels are only ever added. The optimal filter would subtract some to cancel the noise that they share,
    and so go astray for an event whose shares are not the mean's.
    """
    summing = mean_event.conj() / np.einsum("ccf->cf", noise).real
    summing[:, 0] = 0
    signal = (summing * mean_event).sum(axis=0).real
    variance = np.einsum("cf,cdf,df->f", summing, noise, summing.conj()).real / 2
    weight = np.divide(signal, variance, out=np.zeros_like(signal), where=variance > 0)
    return summing * weight / np.sqrt(weight @ signal)


def fit(
    spectra: Complex[Array, "channel frequency"], at_trigger: Bool[Array, ""], multi: MultiFilter, windows: Windows
) -> MultiFit:
    """Fit an event whose pulses point up, at the delay where it is most like the mean event, or at the trigger.

    χ² itself is a poor guide to the delay, since the templates can mimic one.
    """
    fitted = multi.heights > 0
    low = jnp.where(fitted[:, None], spectra[:, : multi.templates.shape[-1]], 0)
    observed = jnp.stack([low.real, low.imag], axis=1)
    weighted = jnp.sum(multi.weights * observed[None, None], axis=(2, 3))
    delay = jnp.where(at_trigger, 0.0, best_delay(_joined(weighted[-1]), windows, windows.max_delay))
    aligned = _advanced(weighted, delay, windows.samples)
    projections = jnp.sum(multi.templates * aligned[:-1, None], axis=(2, 3)).reshape(-1)
    amplitudes = matmul(multi.covariance, projections)
    explained = jnp.sum(amplitudes * projections)
    chi2 = jnp.maximum(jnp.sum(observed * weighted[:-1]) - explained, 0.0)

    left_over = _joined(aligned[-1] - matmul(amplitudes, multi.overlaps).reshape(2, -1))
    bad = _is_bad(chi2, left_over, explained, multi, windows)
    amplitudes = jnp.where(fitted[:, None], amplitudes.reshape(len(fitted), -1), jnp.nan)
    quiet, silent = _missing_channels(amplitudes[:, 0], multi, windows)
    significance = aligned[-1, 0].sum()
    return MultiFit(amplitudes, delay, chi2 / multi.degrees_of_freedom, significance, bad, quiet, silent)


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


def _parts(values: Complex[np.ndarray, "*axes frequency"]) -> Float[np.ndarray, "*axes 2 frequency"]:
    return np.stack([values.real, values.imag], axis=-2)


def _joined(parts: Float[Array, "2 frequency"]) -> Complex[Array, " frequency"]:
    return jax.lax.complex(parts[0], parts[1])


def _advanced(
    parts: Float[Array, "row 2 frequency"], delay: Float[Array, ""], samples: int
) -> Float[Array, "row 2 frequency"]:
    """Times e^(iωd), which moves a pulse this many samples earlier."""
    cosine, sine = phases(delay, parts.shape[2], samples)[:, None, None]
    return parts * cosine + parts[:, ::-1] * np.array([[[-1], [1]]], np.float32) * sine
