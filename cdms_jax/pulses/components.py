"""Learning one channel's templates: its mean pulse, the mean's slope, and principal components of the rest."""

import numpy as np
from jaxtyping import Complex, Float

from cdms_jax.pulses.settings import Windows

FIXED = 2  # the mean and its slope
_POWER_STEPS = 8  # of subspace iteration, which is far cheaper than all the eigenvectors
_ASSUMED_SHARE = 0.005  # of a pulse, in each of the templates that need no events
_ABOVE_NOISE = 1.5  # or this much more than the largest component that noise alone would give
_TYPICAL_PERCENTILE = 75  # larger pulses count for no more than one of this size


def around(
    mean: Complex[np.ndarray, " frequency"], count: int, samples: int
) -> Complex[np.ndarray, "template frequency"]:
    """Templates that need no further events: the mean, its derivatives, and the mean with parts of it stressed."""
    pulse = np.fft.irfft(mean, samples)
    pulse -= np.median(pulse)
    energy = np.cumsum(pulse**2)
    progress = 2 * energy / energy[-1] - 1
    stressed = pulse * np.polynomial.legendre.legvander(progress, count).T[1:]
    slope = -2j * np.pi * np.arange(len(mean)) / samples
    first, *others = np.fft.rfft(stressed)[:, : len(mean)]
    taper = np.hanning(2 * len(mean) + 1)[len(mean) : -1] ** 2  # or the second derivative is mostly the mean's noise
    return np.array([mean, slope * mean, first, slope**2 * taper * mean, *others])[:count]


def orthogonal(
    templates: Complex[np.ndarray, "template frequency"], power: Float[np.ndarray, " frequency"]
) -> Complex[np.ndarray, "template frequency"]:
    """Each template less its part in those before it, and as large as the first, under this noise."""
    triangle = np.linalg.qr(_whitened(templates, power).T).R
    signs = np.where(np.diag(triangle) < 0, -1, 1)
    return abs(triangle[0, 0]) * signs[:, None] * np.linalg.solve(triangle.T, templates)


def learnt(
    templates: Complex[np.ndarray, "template frequency"],
    pulses: Complex[np.ndarray, "event frequency"],
    power: Float[np.ndarray, " frequency"],
) -> Complex[np.ndarray, "template frequency"]:
    """The first two templates as they are, and then the main ways in which the pulses differ from those.

    The other templates count as small differences too. So they fill the places that would otherwise go to noise,
    and serve pulses from parts of the crystal that these did not come from.
    """
    axes = _axes(templates, power)
    white = _whitened(pulses, power)
    weights = _weights(white @ axes[0])
    white *= weights[:, None]
    noise_edge = weights.max() * (np.sqrt(len(white)) + np.sqrt(white.shape[1])) / np.sqrt(2)
    assumed = max(_ASSUMED_SHARE * np.sqrt(len(white)), _ABOVE_NOISE * noise_edge)
    rest = np.vstack([white - white @ axes[:FIXED].T @ axes[:FIXED], assumed * axes[FIXED:]])
    directions = axes[FIXED:].T
    for _ in range(_POWER_STEPS):
        directions = np.linalg.qr(rest.T @ (rest @ directions)).Q
    directions = directions @ np.linalg.svd(rest @ directions, full_matrices=False).Vh.T
    return orthogonal(np.vstack([templates[:FIXED], _coloured(directions.T, power)]), power)


def mean_pulse(
    pulses: Complex[np.ndarray, "event frequency"], heights: Float[np.ndarray, " event"], windows: Windows
) -> Complex[np.ndarray, " frequency"]:
    """With a peak of 1. Weak pulses count for less."""
    mean = (_weights(heights) ** 2 * heights) @ pulses
    return mean / np.fft.irfft(mean, windows.samples)[slice(*windows.peak)].max()


def residuals(
    templates: Complex[np.ndarray, "template frequency"],
    spectra: Complex[np.ndarray, "event frequency"],
    power: Float[np.ndarray, " frequency"],
) -> Complex[np.ndarray, "event frequency"]:
    """What a fit leaves of each trace."""
    axes = _axes(templates, power)
    white = _whitened(spectra, power)
    return _coloured(white - white @ axes.T @ axes, power)


def noise_taken(
    templates: Complex[np.ndarray, "template frequency"], power: Float[np.ndarray, " frequency"]
) -> Complex[np.ndarray, "template frequency"]:
    """Each template, at the size that a fit to noise alone typically gives it."""
    return _coloured(_axes(templates, power) / np.sqrt(2), power)


def _whitened(spectra: Complex[np.ndarray, "row frequency"], power: np.ndarray) -> Float[np.ndarray, "row part"]:
    """Real vectors whose dot products are those of the spectra under the noise. DC is left out."""
    return np.ascontiguousarray(spectra[:, 1:] / np.sqrt(power[1:]), complex).view(float)


def _coloured(white: Float[np.ndarray, "row part"], power: np.ndarray) -> Complex[np.ndarray, "row frequency"]:
    return np.pad(np.ascontiguousarray(white).view(complex) * np.sqrt(power[1:]), ((0, 0), (1, 0)))


def _axes(
    templates: Complex[np.ndarray, "template frequency"], power: np.ndarray
) -> Float[np.ndarray, "template part"]:
    white = _whitened(orthogonal(templates, power), power)
    return white / np.linalg.norm(white[0])


def _weights(sizes: Float[np.ndarray, " event"]) -> Float[np.ndarray, " event"]:
    return 1 / np.maximum(np.abs(sizes), np.percentile(np.abs(sizes), _TYPICAL_PERCENTILE))
