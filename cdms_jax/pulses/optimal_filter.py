"""The optimal-filter fit of a template to one trace.

The amplitude at every delay would take a second transform as long as the first. But a pulse has little power at high
frequencies, so the low ones give the delay nearly exactly, and a few dot products with the whole trace settle it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float

from cdms_jax.pulses.delays import best_delay
from cdms_jax.pulses.settings import Windows

_NEIGHBOURS = 1  # whole samples on each side of the rough delay
_SHARE_IN_BAND = 0.9999  # of the filter's output, or else the rough search takes all frequencies


class Filter(NamedTuple):
    """One channel's template S and noise power J, in the form that the fit uses."""

    low: Complex[Array, " band"]  # S*/J at the low frequencies, scaled so that its inverse transform is the amplitude
    taps: Float[Array, " twice"]  # the same filter at all frequencies, in time, and repeated so that it can be shifted
    weight: Float[Array, " frequency"]  # 1/√J, counting the negative frequencies too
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
    real_parts = (
        np.tile(taps, 3)[:, : 2 * (samples + _NEIGHBOURS)],
        np.sqrt(copies * inverse_power),
        np.sqrt(norm),
        template.sum(axis=1),
    )
    low = kernel[:, :band].conj().astype(np.complex64)
    return Filter(jnp.asarray(low), *(jnp.asarray(part.astype(np.float32)) for part in real_parts))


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
    middle = jnp.where(at_trigger, 0.0, jnp.round(rough))
    steps = np.arange(-_NEIGHBOURS, _NEIGHBOURS + 1)
    start = (-middle.astype(jnp.int32) - _NEIGHBOURS) % len(trace)
    taps = jax.lax.dynamic_slice(optimal.taps, (start,), (len(trace) + 2 * _NEIGHBOURS,))
    amplitudes = jnp.stack([jnp.sum(trace * taps[_NEIGHBOURS - step :][: len(trace)]) for step in steps])
    delays = middle + steps.astype(np.float32)
    allowed = jnp.where(at_trigger, delays == 0, (delays >= -windows.max_delay) & (delays <= latest))
    amplitude = jnp.where(allowed, amplitudes, -jnp.inf).max()
    delay = jnp.where(allowed & (amplitudes == amplitude), delays, jnp.inf).min()
    power = jnp.sum((spectrum.real * optimal.weight) ** 2 + (spectrum.imag * optimal.weight) ** 2)
    chi2 = jnp.maximum(power - (amplitude * optimal.signal_to_noise) ** 2, 0.0)
    return jnp.stack([amplitude, spectrum[0].real / optimal.area, delay, chi2])
