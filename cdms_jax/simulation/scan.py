"""A source scan: the truth of every event, and its traces."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from jaxtyping import UInt16

from cdms_jax import runtime
from cdms_jax.detector import LINES_KEV, RADIUS_MM
from cdms_jax.simulation.response import Shape, pulses, shape_at
from cdms_jax.simulation.settings import Scatter, SimulateSettings

_BASELINE_COUNTS = 8000.0
_SECONDS_AN_EVENT = 2.0
_TRIGGER_JITTER_S = 2e-6
_ENERGY_RESOLUTION = 0.015
_NOISE_KNEE_HZ, _NOISE_ROLL_OFF_HZ = 3e3, 150e3
_BATCH_SAMPLES = 2**20


def plant(settings: SimulateSettings) -> pd.DataFrame:
    """One row an event: the source's position (x, y), the time, and all that really happened."""
    random, points, faults = np.random.default_rng([settings.seed, 0]), settings.points, settings.faults
    each, passes = settings.events_per_position, settings.passes
    lengths = [len(part) for part in np.array_split(np.arange(each), passes) for _ in points]
    run = np.repeat(np.arange(len(lengths)), lengths)
    count, source = len(run), points[run % len(points)]

    def happens(share: float) -> np.ndarray:
        return random.random(count) < share

    background = happens(faults.background)
    anywhere = RADIUS_MM * np.sqrt(random.random(count)) * np.exp(2j * np.pi * random.random(count))
    beam = source + random.normal(0, settings.beam_sigma_mm, (count, 2))
    line = random.choice(LINES_KEV, count) * random.normal(1, _ENERGY_RESOLUTION, count)
    rate, trigger = settings.digitiser
    return pd.DataFrame(
        {
            "x": source[:, 0],
            "y": source[:, 1],
            "time": np.arange(count) * _SECONDS_AN_EVENT,
            "run": run,
            "true_x": np.where(background, anywhere.real, beam[:, 0]),
            "true_y": np.where(background, anywhere.imag, beam[:, 1]),
            "energy_kev": np.where(background, random.uniform(5, 40, count), line),
            "background": background,
            "pile_up_share": happens(faults.pile_up) * random.uniform(0.1, 1, count),
            "pile_up_delay_s": 150e-6 + random.uniform(0, 0.8, count) * (settings.samples - trigger) / rate,
            "saturation_share": np.where(happens(faults.saturation), random.uniform(0.3, 0.7, count), np.inf),
            "gain_change": faults.gain_drift * (np.arange(count) / count - 0.5),
        }
    )


def gains(truth: pd.DataFrame, channels: int) -> np.ndarray:
    """(event, channel)"""
    return 1 + truth["gain_change"].to_numpy()[:, None] * (-1) ** np.arange(channels)


def trace_batches(
    truth: pd.DataFrame, settings: SimulateSettings
) -> Iterator[UInt16[np.ndarray, "event channel sample"]]:
    channels, (rate, trigger) = settings.channels, settings.digitiser
    size = max(1, _BATCH_SAMPLES // (len(channels) * settings.samples))
    runs = _draw(
        np.random.default_rng([settings.seed, 1]), settings.run_scatter, (truth["run"].max() + 1, len(channels))
    )
    clock = (np.arange(settings.samples) - trigger) / rate

    def batch(start: int) -> np.ndarray:
        events, random = truth.iloc[start : start + size], np.random.default_rng([settings.seed, 2, start])
        ideal = shape_at(events[["true_x", "true_y"]].to_numpy(), channels, settings.response)
        delay, *factors = runs[:, events["run"]] + _draw(random, settings.event_scatter, ideal.delay_s.shape)
        shape = Shape(ideal.delay_s + delay, *(np.array(ideal[1:]) * np.exp(factors)))
        # The first channel to rise sets off the trigger.
        first = (shape.delay_s + shape.rise_s / 2).min(axis=1) + random.normal(0, _TRIGGER_JITTER_S, len(events))
        signal = pulses(clock + first[:, None], shape, settings.response)
        if (piled := events["pile_up_share"].to_numpy() > 0).any():
            later = clock - events["pile_up_delay_s"].to_numpy()[piled, None]
            second = pulses(later, runtime.take(shape, piled), settings.response)
            signal[piled] += events["pile_up_share"].to_numpy()[piled, None, None] * second
        for row in np.flatnonzero(np.isfinite(events["saturation_share"])):
            nearest = signal[row, shape.prompt[row].argmax()]
            ceiling = events["saturation_share"].iloc[row] * nearest.max()
            nearest /= (1 + (nearest / ceiling) ** 8) ** (1 / 8)
        scale = settings.counts_per_kev * events["energy_kev"].to_numpy()[:, None] * gains(events, len(channels))
        signal *= scale[..., None].astype(np.float32)
        signal += settings.noise_counts * _noise(random, signal.shape, rate) + _BASELINE_COUNTS
        return np.clip(signal.round(), 0, 2**16 - 1).astype(np.uint16)

    return runtime.in_threads(batch, range(0, len(truth), size))


def _draw(random: np.random.Generator, scatter: Scatter, shape: tuple[int, ...]) -> np.ndarray:
    return np.array([random.normal(0, sigma, shape) for sigma in vars(scatter).values()])


def _noise(random: np.random.Generator, shape: tuple[int, ...], sample_rate_hz: float) -> np.ndarray:
    """Of unit variance: 1/f below the knee, then white, then rolled off by the amplifier."""
    frequency = np.fft.rfftfreq(shape[-1], 1 / sample_rate_hz)
    power = (1 + _NOISE_KNEE_HZ / np.maximum(frequency, frequency[1])) / (1 + (frequency / _NOISE_ROLL_OFF_HZ) ** 2)
    white = random.standard_normal((*shape[:-1], len(frequency), 2), np.float32).view(np.complex64)[..., 0]
    return np.fft.irfft(white * np.sqrt(power / power.mean() * shape[-1] / 2).astype(np.float32), shape[-1])
