"""Templates and noise, turned once into the arrays that the multi-template fit applies to every event."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Complex, Float

_LEAST_UNEXPLAINED = 0.01  # a second pulse on top of the first cannot be told from it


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


def _parts(values: Complex[np.ndarray, "*axes frequency"]) -> Float[np.ndarray, "*axes 2 frequency"]:
    return np.stack([values.real, values.imag], axis=-2)
