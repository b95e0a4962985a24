"""Learning the multi-template fit's templates and noise.

A first fit, with templates built round each channel's average, gives every event's delay. The aligned pulses give
the templates. Without random triggers the noise is what those leave over, so the two are improved in turn.
"""

import math
from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Complex, Float

from cdms_jax.pulses import batch, components
from cdms_jax.pulses.basis import Basis
from cdms_jax.pulses.calibration import Calibration
from cdms_jax.pulses.event import Measurement, starts
from cdms_jax.pulses.left_over import noise_like
from cdms_jax.pulses.noise import CrossSpectrum, ordinary, smoothed_power
from cdms_jax.pulses.sample import ENOUGH, Sample
from cdms_jax.pulses.settings import Windows

_PULSES_A_TEMPLATE = 5  # for principal components
_TEMPLATES_OF_FEW_PULSES = 4
_MISMATCH_OF_ONE_PULSE = 0.4  # it falls as the root of their number
_FIRST_MISMATCH = 0.15  # of the first fit's templates
_FIRST_CHI2 = 1.2  # over the median of the first fit
_ROUNDS = 2
_ABOVE_CHANCE = 1.3  # times the largest variance that so few random triggers show by chance
_MOST_NOISE_VALUES = 2**22  # in the cross-spectrum, which narrows the band for very many channels of long traces


def learn_basis(
    sample: Sample,
    calibration: Calibration,
    heights: Float[np.ndarray, " channel"],
    units: Float[np.ndarray, " channel"],
    floor_psd: Float[np.ndarray, " channel"],
) -> tuple[Basis, Bool[np.ndarray, " event"]]:
    """Also returns the events that hold a pulse."""
    rows = np.flatnonzero(calibration.pulses)
    basis = _first_basis(sample, calibration, rows, heights, units)
    filters = replace(calibration, basis=basis).filters(calibration.channels, sample.windows)
    first = batch.measure(sample.traces, filters, sample.windows, sample.is_random)
    has_pulse = (first.significance > sample.windows.limits.fit_sigmas) & ~sample.is_random
    spectra = _aligned_spectra(sample, calibration, first.delay)[:, rows, : basis.spectra.shape[2]]

    usable = sample.sound[:, rows] & (has_pulse & _fits(first, basis))[:, None]
    # A channel whose pulses all lie in events that are faulty elsewhere still needs a template.
    usable |= sample.clean[:, rows] & (usable.sum(axis=0) < ENOUGH)
    basis = _around_the_means(basis, spectra, first.amplitudes[:, rows, 0], usable, sample.windows)
    learnable = basis.count > components.FIXED and usable.sum(axis=0).min() >= _PULSES_A_TEMPLATE * basis.count
    pulses = [spectra[chosen, index] for index, chosen in enumerate(usable.T)] if learnable else None

    sound = sample.sound[:, rows].all(axis=1)
    floor = floor_psd[rows] * basis.samples * calibration.sample_rate_hz
    if (sound & sample.randoms).sum() >= ENOUGH:
        basis = _with_known_noise(basis, pulses, spectra[sound & sample.randoms], floor)
    elif sound.sum() >= ENOUGH:
        basis = _with_noise_left_over(basis, pulses, spectra[sound], floor)
    return basis, has_pulse


def _first_basis(
    sample: Sample, calibration: Calibration, rows: np.ndarray, heights: np.ndarray, units: np.ndarray
) -> Basis:
    """From the one-template fit's templates and noise, for the channels in these rows."""
    windows = sample.windows
    band = min(windows.band, _MOST_NOISE_VALUES // len(calibration.channels) ** 2)
    fewest = calibration.pulses[rows].min()
    few = fewest < _PULSES_A_TEMPLATE * windows.templates
    count = min(windows.templates, _TEMPLATES_OF_FEW_PULSES) if few else windows.templates
    power = calibration.noise_psd[rows, :band] * windows.samples * calibration.sample_rate_hz
    phases = _advance(-_usual_delays(sample)[rows], windows)
    means = np.fft.rfft(calibration.template[rows])[:, :band] * phases[:, :band]
    return Basis(
        channels=tuple(calibration.channels[row] for row in rows),
        samples=windows.samples,
        spectra=_around(means, count, power, windows.samples),
        noise=CrossSpectrum.independent(power),
        heights=heights[rows],
        units=units[rows],
        mismatch=_MISMATCH_OF_ONE_PULSE / math.sqrt(fewest),
        noise_is_rough=True,
        drift=np.zeros((0, len(rows), count)),
    )


def _around_the_means(
    basis: Basis,
    spectra: Complex[np.ndarray, "event channel frequency"],
    heights: Float[np.ndarray, "event channel"],
    usable: Bool[np.ndarray, "event channel"],
    windows: Windows,
) -> Basis:
    """With templates built afresh round the mean of each channel's aligned pulses."""
    means = basis.spectra[:, 0].copy()
    for channel in np.flatnonzero(usable.any(axis=0)):
        chosen = usable[:, channel]
        means[channel] = components.mean_pulse(
            spectra[chosen, channel], heights[chosen, channel].astype(float), windows
        )
    return replace(basis, spectra=_around(means, basis.count, basis.noise.power, basis.samples))


def _with_known_noise(basis: Basis, pulses: list[np.ndarray] | None, randoms: np.ndarray, floor: np.ndarray) -> Basis:
    noise = CrossSpectrum.of(ordinary(randoms, smoothed_power(randoms, floor)), floor)
    basis = replace(basis, spectra=_improved(basis.spectra, pulses, noise.power), noise=noise, noise_is_rough=False)
    return replace(basis, drift=_drift(basis, randoms))


def _drift(basis: Basis, randoms: np.ndarray) -> Float[np.ndarray, "pattern channel template"]:
    """The ways in which the amplitudes of random triggers scatter more than the noise spectrum and chance explain."""
    factor = np.linalg.cholesky(replace(basis, units=np.ones_like(basis.units)).noise_covariance())
    pulls = np.linalg.solve(factor, basis.amplitudes_of(randoms).T)
    variances, directions = np.linalg.eigh(pulls @ pulls.T / len(randoms))
    crowding = len(pulls) / len(randoms)
    real = variances > _ABOVE_CHANCE * (1 + math.sqrt(crowding)) ** 2  # Marchenko and Pastur's edge
    patterns = factor @ directions[:, real] * np.sqrt(variances[real] - 1 - crowding)
    return patterns.T.reshape(real.sum(), *basis.spectra.shape[:2])


def _with_noise_left_over(
    basis: Basis, pulses: list[np.ndarray] | None, spectra: np.ndarray, floor: np.ndarray
) -> Basis:
    """Noise comes first in each round: components would otherwise take low-frequency noise for pulse shape."""
    templates = basis.spectra
    power = basis.noise.power
    for _ in range(_ROUNDS):
        power = smoothed_power(noise_like(templates, spectra, power), floor)
        templates = _improved(basis.spectra, pulses, power)
    # Each template learnt from these events took one event's worth of their noise. About half are learnt.
    taken = (basis.count / 2 if pulses else 1) / len(spectra)
    noise = CrossSpectrum.of(noise_like(templates, spectra, power) / math.sqrt(1 - taken), floor)
    return replace(basis, spectra=_improved(templates, None, noise.power), noise=noise, noise_is_rough=False)


def _around(means: np.ndarray, count: int, power: np.ndarray, samples: int) -> np.ndarray:
    return _improved(np.array([components.around(mean, count, samples) for mean in means]), None, power)


def _improved(templates: np.ndarray, pulses: list[np.ndarray] | None, power: np.ndarray) -> np.ndarray:
    """Each channel's templates for this noise, with components from the pulses if there are any."""
    if pulses is None:
        return np.array([components.orthogonal(*channel) for channel in zip(templates, power, strict=True)])
    return np.array([components.learnt(*channel) for channel in zip(templates, pulses, power, strict=True)])


def _fits(first: Measurement, basis: Basis) -> Bool[np.ndarray, " event"]:
    """Which events are single pulses, as far as a fit with rough templates and rough noise can tell."""
    degrees_of_freedom = 2 * basis.noise.power.size
    allowed = (_FIRST_MISMATCH * first.significance) ** 2 / degrees_of_freedom
    return first.chi2 <= _FIRST_CHI2 * np.median(first.chi2) + allowed


def _aligned_spectra(
    sample: Sample, calibration: Calibration, delays: Float[np.ndarray, " event"]
) -> Complex[np.ndarray, "event channel frequency"]:
    """Pointing up, and moved back by their delays. Zero for a trace with a fault."""
    windows = sample.windows
    spectra = np.zeros((*sample.sound.shape, windows.band), complex)
    for channel, sound in enumerate(sample.sound.T):
        spectra[sound, channel] = np.fft.rfft(sample.levelled(sound, channel).astype(np.float32))[:, : windows.band]
    polarity = np.where(sample.clean, np.sign(sample.timing.height), calibration.polarity)
    return spectra * polarity[..., None] * _advance(delays, windows)[:, None]


def _usual_delays(sample: Sample) -> Float[np.ndarray, " channel"]:
    """Of each channel's start from the trigger."""
    delays = np.where(sample.clean, starts(sample.timing) - sample.windows.trigger, 0.0)
    return delays.sum(axis=0) / np.maximum(sample.clean.sum(axis=0), 1)


def _advance(delays: Float[np.ndarray, " row"], windows: Windows) -> Complex[np.ndarray, "row frequency"]:
    return np.exp(2j * np.pi * np.outer(delays, np.arange(windows.band)) / windows.samples)
