"""The traces that the digitiser records of planted events."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from jaxtyping import Float, UInt16

from cdms_jax import runtime
from cdms_jax.simulation.response import Shape, pulses, shape_at
from cdms_jax.simulation.settings import Scatter, SimulateSettings
from cdms_jax.simulation.truth import TEST_SIGNAL, Stream, gains, generator, per_channel

_BASELINE_COUNTS = 8000.0
_TRIGGER_JITTER_S = 2e-6
_NOISE_KNEE_HZ = 3e3
_NOISE_ROLL_OFF_HZ = 150e3
_SATURATION_SHARPNESS = 8
_GLITCH_S = 10e-6
_TEST_SIGNAL_COUNTS = 2500.0
_TEST_SIGNAL_S = 400e-6
_TEST_SIGNAL_EDGE_S = 30e-6
_BATCH_SAMPLES = 2**20


def trace_batches(
    truth: pd.DataFrame, settings: SimulateSettings
) -> Iterator[UInt16[np.ndarray, "event channel sample"]]:
    channels = settings.channels
    size = max(1, _BATCH_SAMPLES // (len(channels) * settings.samples))
    runs = _draw(generator(settings, Stream.RUNS), settings.run_scatter, (int(truth["run"].max()) + 1, len(channels)))
    live = np.array([name not in settings.dead_channels for name in channels], np.float32)

    def batch(start: int) -> np.ndarray:
        events = truth.iloc[start : start + size]
        random = generator(settings, Stream.TRACES, start)
        scatter = runs[:, events["run"]] + _draw(random, settings.event_scatter, (len(events), len(channels)))
        signal = _unit_pulses(events, _shapes(events, scatter, settings), random, settings)
        signal *= _heights(events, settings)[..., None].astype(np.float32)
        _add_electronics(signal, events, settings)
        signal *= live[:, None]
        for event, noise in zip(signal, _noises(random, signal.shape, settings), strict=True):
            event += settings.noise_counts * noise + _BASELINE_COUNTS
        return signal.round(out=signal).clip(0, np.iinfo(np.uint16).max, out=signal).astype(np.uint16)

    return runtime.in_threads(batch, range(0, len(truth), size))


def _draw(random: np.random.Generator, scatter: Scatter, shape: tuple[int, ...]) -> np.ndarray:
    return np.array([random.normal(0, sigma, shape) for sigma in vars(scatter).values()])


def _shapes(events: pd.DataFrame, scatter: Float[np.ndarray, "4 event channel"], settings: SimulateSettings) -> Shape:
    points = events[["true_x", "true_y"]].fillna(0.0).to_numpy()
    ideal = shape_at(points, settings.channels, settings.response)
    delay, rise, prompt, fall = scatter
    speed = per_channel(events, "working_point", settings.channels)
    return Shape(
        delay_s=ideal.delay_s + delay,
        rise_s=ideal.rise_s * np.exp(rise - speed / 2),  # the phonons' arrival sets the other half
        prompt=ideal.prompt * np.exp(prompt),
        fall_s=ideal.fall_s * np.exp(fall - speed),
    )


def _heights(events: pd.DataFrame, settings: SimulateSettings) -> Float[np.ndarray, "event channel"]:
    speed = per_channel(events, "working_point", settings.channels)
    counts = settings.counts_per_kev * events["energy_kev"].to_numpy()[:, None]
    return counts * gains(events, settings.channels) * np.exp(speed)


def _unit_pulses(
    events: pd.DataFrame, shape: Shape, random: np.random.Generator, settings: SimulateSettings
) -> Float[np.ndarray, "event channel sample"]:
    """With slips, pile-up and saturation."""
    clock = _clock(settings)
    # The first channel to rise sets off the trigger.
    first = (shape.delay_s + shape.rise_s / 2).min(axis=1) + random.normal(0, _TRIGGER_JITTER_S, len(events))
    late = per_channel(events, "slip", settings.channels) + per_channel(events, "stray", settings.channels)
    shape = shape._replace(delay_s=shape.delay_s + late / settings.sample_rate_hz)
    signal = pulses(clock + first[:, None], shape, settings.response)
    if (piled := events["pile_up_share"].to_numpy() > 0).any():
        later = clock - events["pile_up_delay_s"].to_numpy()[piled, None]
        second = pulses(later, runtime.take(shape, piled), settings.response)
        signal[piled] += events["pile_up_share"].to_numpy()[piled, None, None] * second
    for row in np.flatnonzero(np.isfinite(events["saturation_share"])):
        nearest = signal[row, shape.prompt[row].argmax()]
        ceiling = events["saturation_share"].iloc[row] * nearest.max()
        nearest /= (1 + (nearest / ceiling) ** _SATURATION_SHARPNESS) ** (1 / _SATURATION_SHARPNESS)
    return signal


def _add_electronics(
    signal: Float[np.ndarray, "event channel sample"], events: pd.DataFrame, settings: SimulateSettings
) -> None:
    """Test signals and glitches, which are the same in every channel."""
    clock = _clock(settings)
    edges = 1 - np.exp(-np.maximum([clock, clock - _TEST_SIGNAL_S], 0) / _TEST_SIGNAL_EDGE_S)
    signal[events["trigger_type"].to_numpy() == TEST_SIGNAL] += _TEST_SIGNAL_COUNTS * (edges[0] - edges[1])
    for row in np.flatnonzero(events["glitch_sigmas"]):
        since = clock - clock[events["glitch_sample"].iloc[row]]
        height = events["glitch_sigmas"].iloc[row] * settings.noise_counts
        signal[row] += height * (since >= 0) * np.exp(-np.abs(since) / _GLITCH_S)


def _clock(settings: SimulateSettings) -> Float[np.ndarray, " sample"]:
    return (np.arange(settings.samples) - settings.trigger) / settings.sample_rate_hz


def _noises(random: np.random.Generator, shape: tuple[int, ...], settings: SimulateSettings) -> Iterator[np.ndarray]:
    """Each event's, of unit variance: 1/f below the knee, then white, then rolled off by the amplifier."""
    events, channels, samples = shape
    frequency = np.fft.rfftfreq(samples, 1 / settings.sample_rate_hz)
    power = (1 + _NOISE_KNEE_HZ / np.maximum(frequency, frequency[1])) / (1 + (frequency / _NOISE_ROLL_OFF_HZ) ** 2)

    def white(count: int) -> np.ndarray:
        return random.standard_normal((events, count, len(frequency), 2), np.float32).view(np.complex64)[..., 0]

    colour = np.sqrt(power / power.mean() * samples / 2).astype(np.float32)
    shared = settings.noise_correlation
    for own, common in zip(white(channels), white(1), strict=True):
        yield np.fft.irfft(((1 - shared) ** 0.5 * own + shared**0.5 * common) * colour, samples)
