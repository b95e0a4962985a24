"""The optimal-filter fit of a template to one trace.

The amplitude at every delay would take a second transform as long as the first. But a pulse has little power at high
frequencies, so the low ones give the delay nearly exactly, and two dot products with the whole trace settle it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float

from cdms_jax.pulses.delays import best_delay
from cdms_jax.pulses.settings import Windows
from cdms_jax.runtime import dot

_SHARE_IN_BAND = 0.9999  # of the filter's output, or else the rough search takes all frequencies


class Filter(NamedTuple):
    """One channel's template S and noise power J, in the form that the fit uses."""

    low: Complex[Array, " band"]  # S*/J at the low frequencies, scaled so that its inverse transform is the amplitude
    taps: Float[Array, " twice"]  # the same filter at all frequencies, in time, and repeated so that it can be shifted
    weight: Float[Array, " frequency"]  # 1/J, counting the negative frequencies too
    signal_to_noise: Float[Array, ""]  # of a pulse of unit amplitude
    area: Float[Array, ""]  # the template's sum


def design(
    template: Float[np.ndarray, "channel sample"],
    noise_psd: Float[np.ndarray, "channel frequency"],
    sample_rate_hz: float,
    band: int,
) -> Filter:
    """Each channel's filter, from two-sided noise densities in units²/Hz."""
    samples = template.shape[1]
    frequency = np.arange(samples // 2 + 1)
    copies = np.where(frequency == 0, 0, np.where(2 * frequency == samples, 1, 2))  # DC is left out
    spectrum = np.fft.rfft(template)
    inverse_power = (copies > 0) / (noise_psd * samples * sample_rate_hz)
    output = copies * inverse_power * np.abs(spectrum) ** 2
    norm = output.sum(axis=1)
    kernel = spectrum * inverse_power / norm[:, None]
    if (output[:, :band].sum(axis=1) < _SHARE_IN_BAND * norm).any():
        band = (samples + 1) // 2
    taps = samples * np.fft.irfft(kernel, samples)
    # NaN in a filter would reach the gradients of all channels. A signal-to-noise of zero marks it instead.
    return Filter(
        low=jax.device_put(np.nan_to_num(kernel[:, :band].conj()).astype(np.complex64)),
        taps=jax.device_put(np.nan_to_num(np.tile(taps, 2)).astype(np.float32)),
        weight=jax.device_put(np.nan_to_num(copies * inverse_power).astype(np.float32)),
        signal_to_noise=jax.device_put(np.nan_to_num(np.sqrt(norm)).astype(np.float32)),
        area=jax.device_put(np.nan_to_num(template.sum(axis=1), nan=1).astype(np.float32)),
    )


def fit(
    trace: Float[Array, " sample"],
    spectrum: Complex[Array, " frequency"],
    lag: Float[Array, ""],
    at_trigger: Bool[Array, ""],
    optimal: Filter,
    windows: Windows,
) -> Float[Array, " quantity"]:
    """Amplitude, integral amplitude, delay in whole samples and χ², for a pulse that points up.

    The delay is the one with the largest amplitude, from `max_delay` early to `max_delay` and `lag` late.
    """
    latest = windows.max_delay + lag
    rough = best_delay(spectrum[: len(optimal.low)] * optimal.low, windows, latest)
    earlier = jnp.where(at_trigger, 0.0, jnp.floor(rough))
    first, second = _amplitudes_from(trace, earlier, optimal)
    is_later = (second > first) & (earlier + 1 <= latest) & ~at_trigger
    amplitude = jnp.where(is_later, second, first)
    delay = earlier + is_later
    power = dot((spectrum * spectrum.conj()).real, optimal.weight)
    chi2 = jnp.maximum(power - (amplitude * optimal.signal_to_noise) ** 2, 0.0)
    fitted = jnp.stack([amplitude, spectrum[0].real / optimal.area, delay, chi2])
    return jnp.where(optimal.signal_to_noise > 0, fitted, jnp.nan)


def _amplitudes_from(
    trace: Float[Array, " sample"], delay: Float[Array, ""], optimal: Filter
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """At this delay, and one sample later."""
    start = -(delay.astype(jnp.int32) + 1) % len(trace)
    taps = jax.lax.dynamic_slice(optimal.taps, (start,), (len(trace) + 1,))
    return dot(trace, taps[1:]), dot(trace, taps[:-1])
