"""The optimal-filter fit of a template to one trace."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float


class Filter(NamedTuple):
    """One channel's template S and noise power J, in the form that the fit uses."""

    kernel: Complex[Array, " frequency"]  # S*/J, scaled so that its inverse transform is the amplitude
    weight: Float[Array, " frequency"]  # 1/√J, counting the negative frequencies too
    signal_to_noise: Float[Array, ""]  # of a pulse of unit amplitude
    area: Float[Array, ""]  # the template's sum


def design(template: np.ndarray, noise_psd: np.ndarray, sample_rate_hz: float) -> Filter:
    """Filters for templates (..., sample) and two-sided noise densities (..., frequency), in units²/Hz."""
    samples = template.shape[-1]
    frequency = np.arange(samples // 2 + 1)
    copies = np.where(frequency == 0, 0, np.where(2 * frequency == samples, 1, 2))  # DC is left out
    spectrum, inverse_power = np.fft.rfft(template), (copies > 0) / (noise_psd * samples * sample_rate_hz)
    norm = (copies * inverse_power * np.abs(spectrum) ** 2).sum(axis=-1)
    kernel = samples * spectrum.conj() * inverse_power / norm[..., None]
    rest = (np.sqrt(copies * inverse_power), np.sqrt(norm), template.sum(axis=-1))
    return Filter(jnp.asarray(kernel.astype(np.complex64)), *(jnp.asarray(np.float32(x)) for x in rest))


def fit(
    trace: Float[Array, " sample"], spectrum: Complex[Array, " frequency"], at_trigger: Array, optimal: Filter, windows
) -> Float[Array, "4"]:
    """Amplitude, integral amplitude, delay in samples and χ², at the delay with the largest amplitude."""
    max_delay = windows.max_delay
    circular = jnp.fft.irfft(spectrum * optimal.kernel, len(trace))
    amplitudes = jnp.concatenate([circular[len(trace) - max_delay :], circular[: max_delay + 1]])
    amplitude = jnp.where(at_trigger, circular[0], amplitudes.max())
    delays = jnp.arange(-max_delay, max_delay + 1, dtype=jnp.float32)
    delay = jnp.where(at_trigger, 0.0, jnp.where(amplitudes == amplitude, delays, jnp.inf).min())
    power = jnp.sum((spectrum.real * optimal.weight) ** 2 + (spectrum.imag * optimal.weight) ** 2)
    chi2 = jnp.maximum(power - (amplitude * optimal.signal_to_noise) ** 2, 0.0)
    return jnp.stack([amplitude, spectrum[0].real / optimal.area, delay, chi2])
