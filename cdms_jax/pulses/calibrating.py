"""Learning a calibration from a sample of events."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from cdms_jax.pulses import batch, flags, learning, noise
from cdms_jax.pulses.calibration import Calibration
from cdms_jax.pulses.event import starts
from cdms_jax.pulses.sample import ENOUGH, Sample
from cdms_jax.pulses.settings import Windows

_NOISE_FLOOR = 1e-4  # of the pulse height, so that noiseless traces still have a filter
_ONLY_NOISE = 1.5  # times the power that noise alone leaves in a template
_CROSS_TALK = 0.03  # a channel that never reaches this share of the others' height has no pulses of its own


class _Average(NamedTuple):
    """Of one channel's pulses."""

    template: Float[np.ndarray, " sample"]
    height: float  # negative if they point down
    pulses: int


def calibrate(
    sample: Sample, channels: tuple[str, ...], sample_rate_hz: float, units: Float[np.ndarray, " channel"]
) -> Calibration:
    """`units` are what a count of each channel is in the table."""
    averages = [_average_of_clean(sample, channel) for channel in range(len(channels))]
    averages = _with_weak_pulses(averages, sample)
    template, height, pulses = (np.array(part) for part in zip(*averages, strict=True))
    floor = (_NOISE_FLOOR * height) ** 2 / sample_rate_hz
    noise_psd = _noise(sample, sample.randoms, sample_rate_hz, floor)
    polarity = np.where(height < 0, -1.0, 1.0)
    calibration = Calibration(channels, sample_rate_hz, sample.windows.trigger, template, noise_psd, pulses, polarity)
    empty = sample.empty
    if sample.windows.templates and pulses.any():
        basis, has_pulse = learning.learn_basis(sample, calibration, np.abs(height), units, floor)
        calibration = replace(calibration, basis=basis)
        empty = empty & ~has_pulse
    if sample.randoms.sum() < ENOUGH <= empty.sum():
        return replace(calibration, noise_psd=_noise(sample, empty, sample_rate_hz, floor))
    return calibration


def _average_of_clean(sample: Sample, channel: int) -> _Average:
    clean = sample.clean[:, channel]
    if not clean.any():
        return _Average(np.full(sample.windows.samples, np.nan), np.nan, 0)
    heights = sample.timing.height[clean, channel]
    shapes = sample.levelled(clean, channel) / heights[:, None]
    template = _aligned_mean(shapes, starts(sample.timing)[clean, channel], sample.windows)
    return _Average(template, np.copysign(np.abs(heights).mean(), np.median(heights)), len(heights))


def _with_weak_pulses(averages: list[_Average], sample: Sample) -> list[_Average]:
    """Where clean pulses are too few, try the plain mean of the triggered traces, which has far less noise."""
    triggered = sample.sound & ~sample.is_random[:, None]
    wanted = np.array([average.pulses < ENOUGH for average in averages]) & (triggered.sum(axis=0) >= ENOUGH)
    if not wanted.any():
        return averages
    sums = np.array([sample.levelled(chosen, channel).sum(axis=0) for channel, chosen in enumerate(triggered.T)])
    means = sums / np.maximum(triggered.sum(axis=0), 1)[:, None]
    timing = batch.measure(means[None], None, sample.windows)
    heights = timing.height[0]
    is_pulse = (flags.verdicts(timing.faults)[0] == 0) & (np.abs(heights) > _CROSS_TALK * np.abs(heights).mean())
    result = list(averages)
    for channel in np.flatnonzero(wanted & is_pulse):
        shape = means[channel, None] / heights[channel]
        template = _aligned_mean(shape, starts(timing)[:, channel], sample.windows)
        result[channel] = _Average(template, heights[channel], triggered[:, channel].sum())
    return result


def _aligned_mean(
    shapes: Float[np.ndarray, "event sample"], begins: Float[np.ndarray, " event"], windows: Windows
) -> Float[np.ndarray, " sample"]:
    """Of pulses moved to start at the trigger, scaled to a peak of 1.

    The peak of a few is mostly noise, so those keep the scale that their filtered heights gave them.
    """
    samples = shapes.shape[1]
    halves = np.zeros((2, samples))
    for event, shift in enumerate(begins.round().astype(int) - windows.trigger):
        first = max(shift, 0)
        last = samples + min(shift, 0)
        halves[event % 2, first - shift : last - shift] += shapes[event, first:last]
    if len(shapes) < ENOUGH:
        return halves.sum(axis=0) / len(shapes)
    total = _without_fast_noise(halves, windows.band)
    return total / total[slice(*windows.peak)].max()


def _without_fast_noise(halves: Float[np.ndarray, "2 sample"], band: int) -> Float[np.ndarray, " sample"]:
    """The sum of two sets of pulses, cut off above the band if their difference shows that only noise is there."""
    one, other = np.fft.rfft(halves)
    total = one + other
    octave = slice(band, 2 * band)
    if np.linalg.norm(total[octave]) ** 2 < _ONLY_NOISE * np.linalg.norm((one - other)[octave]) ** 2:
        total[band:] = 0
    return np.fft.irfft(total, halves.shape[1])


def _noise(
    sample: Sample, whole: Bool[np.ndarray, " event"], sample_rate_hz: float, floor: Float[np.ndarray, " channel"]
) -> Float[np.ndarray, "channel frequency"]:
    """From these events' whole traces where enough are sound, and otherwise from the baselines."""
    samples = sample.windows.samples
    rows = np.full((len(floor), samples // 2 + 1), np.nan)
    for channel, sound in enumerate(sample.sound.T):
        if (whole & sound).sum() >= ENOUGH:
            rows[channel] = noise.density(sample.levelled(whole & sound, channel), samples, sample_rate_hz)
        elif sound.any():
            baselines = sample.traces[sound, channel, slice(*sample.windows.baseline)].astype(np.float64)
            rows[channel] = noise.density(baselines, samples, sample_rate_hz)
    return np.fmax(rows, floor[:, None])
