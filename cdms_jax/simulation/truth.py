"""What really happens in each simulated event."""

import enum

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from cdms_jax.detector import RADIUS_MM
from cdms_jax.simulation.settings import SimulateSettings

PHYSICS = 1  # these three are the acquisition's trigger types
RANDOM_TRIGGER = 2
TEST_SIGNAL = 6
_SECONDS_AN_EVENT = 2.0
_LINE_WIDTH = 0.015
_BACKGROUND_KEV = (5, 40)
_PILE_UP_SHARES = (0.1, 1)
_PILE_UP_SOONEST_S = 150e-6
_PILE_UP_SPAN = 0.8  # of the trace after the trigger
_PILE_UP_LATEST = 0.9  # likewise
_SATURATION_SHARES = (0.3, 0.7)
_GLITCH_SIGMAS = (10, 30)
_STRAY_S = (5e-6, 20e-6)
_CHANNELS_OWN_WORKING_POINT = 0.4  # its scatter, over that of the part that all channels share


class Stream(enum.IntEnum):
    """Each has its own random numbers, so that switching one effect on leaves the others as they were."""

    EVENTS = 0
    RUNS = 1
    TRACES = 2
    SPECTRUM = 3
    TRIGGERS = 4
    GAINS = 5
    SLIPS = 6
    STRAYS = 7


def generator(settings: SimulateSettings, stream: Stream, *more: int) -> np.random.Generator:
    return np.random.default_rng([settings.seed, int(stream), *more])


def plant(settings: SimulateSettings) -> pd.DataFrame:
    """One row an event: the source's position (x, y), the time, and all that really happened."""
    events = _interactions(settings)
    events = _with_other_triggers(events, settings)
    run = events["run"].to_numpy()
    gain, working_point = _run_conditions(run, settings)
    by_channel = {
        "gain": gain,
        "working_point": working_point,
        "slip": _slips(run, settings),
        "stray": _strays(len(run), settings),
    }
    columns = {
        f"{name}_{channel}": values[:, index]
        for name, values in by_channel.items()
        for index, channel in enumerate(settings.channels)
    }
    return pd.concat([events, pd.DataFrame(columns)], axis=1)


def per_channel(truth: pd.DataFrame, name: str, channels: tuple[str, ...]) -> Float[np.ndarray, "event channel"]:
    """The planted `gain`, `working_point`, `slip` or `stray`. The last two are delays in samples."""
    return np.column_stack([truth[f"{name}_{channel}"].to_numpy() for channel in channels])


def gains(truth: pd.DataFrame, channels: tuple[str, ...]) -> Float[np.ndarray, "event channel"]:
    """Each run's own gains, times the drift."""
    drift = 1 + truth["gain_change"].to_numpy()[:, None] * (-1) ** np.arange(len(channels))
    return drift * per_channel(truth, "gain", channels)


def _interactions(settings: SimulateSettings) -> pd.DataFrame:
    random = generator(settings, Stream.EVENTS)
    faults = settings.faults
    run = _run_numbers(settings)
    count = len(run)

    def happens(share: float) -> np.ndarray:
        return random.random(count) < share

    background = happens(faults.background)
    anywhere = RADIUS_MM * np.sqrt(random.random(count)) * np.exp(2j * np.pi * random.random(count))
    source = (
        _along_the_line(random, count, settings) if settings.uniform else settings.points[run % len(settings.points)]
    )
    beam = source + random.normal(0, settings.beam_sigma_mm, (count, 2))
    label = np.full_like(source, np.nan) if settings.uniform else source
    scattered = background | (settings.uniform == "face")
    line = random.choice(settings.lines_kev, count) * random.normal(1, _LINE_WIDTH, count)
    energy = line if settings.spectrum == "lines" else _continuum(count, settings)
    after_trigger_s = (settings.samples - settings.trigger) / settings.sample_rate_hz
    pile_up_span = np.clip(_PILE_UP_LATEST - _PILE_UP_SOONEST_S / after_trigger_s, 0, _PILE_UP_SPAN)
    return pd.DataFrame(
        {
            "x": label[:, 0],
            "y": label[:, 1],
            "time": np.arange(count) * _SECONDS_AN_EVENT,
            "run": run,
            "true_x": np.where(scattered, anywhere.real, beam[:, 0]),
            "true_y": np.where(scattered, anywhere.imag, beam[:, 1]),
            "energy_kev": np.where(background, random.uniform(*_BACKGROUND_KEV, count), energy),
            "background": background,
            "pile_up_share": happens(faults.pile_up) * random.uniform(*_PILE_UP_SHARES, count),
            "pile_up_delay_s": _PILE_UP_SOONEST_S + random.uniform(0, pile_up_span, count) * after_trigger_s,
            "saturation_share": np.where(
                happens(faults.saturation), random.uniform(*_SATURATION_SHARES, count), np.inf
            ),
            "gain_change": faults.gain_drift * (np.arange(count) / count - 0.5),
            "glitch_sigmas": happens(faults.glitch) * random.uniform(*_GLITCH_SIGMAS, count),
            "glitch_sample": random.integers(settings.samples, size=count),
        }
    )


def _run_numbers(settings: SimulateSettings) -> Int[np.ndarray, " event"]:
    each = settings.events if settings.uniform else settings.events_per_position
    stops = 1 if settings.uniform else len(settings.points)
    lengths = [len(part) for part in np.array_split(np.arange(each), settings.passes) for _ in range(stops)]
    return np.repeat(np.arange(len(lengths)), lengths)


def _along_the_line(
    random: np.random.Generator, count: int, settings: SimulateSettings
) -> Float[np.ndarray, "event 2"]:
    """Uniform between the two ends of the scan."""
    points = settings.points
    ends = np.argsort(points[:, np.ptp(points, axis=0).argmax()])[[0, -1]]
    first, last = points[ends]
    return first + random.random((count, 1)) * (last - first)


def _continuum(count: int, settings: SimulateSettings) -> Float[np.ndarray, " event"]:
    share = generator(settings, Stream.SPECTRUM).random(count)
    lowest, highest = settings.range_kev
    return lowest + share * (highest - lowest) if settings.spectrum == "flat" else lowest * (highest / lowest) ** share


def _with_other_triggers(events: pd.DataFrame, settings: SimulateSettings) -> pd.DataFrame:
    """Random triggers and test signals take the place of some interactions."""
    draw = generator(settings, Stream.TRIGGERS).random(len(events))
    triggers = settings.triggers
    kind = np.select([draw < triggers.random, 1 - draw <= triggers.test], [RANDOM_TRIGGER, TEST_SIGNAL], PHYSICS)
    nothing = {
        "true_x": np.nan,
        "true_y": np.nan,
        "energy_kev": 0.0,
        "background": False,
        "pile_up_share": 0.0,
        "saturation_share": np.inf,
    }
    emptied = {name: events[name].where(kind == PHYSICS, value) for name, value in nothing.items()}
    return events.assign(**emptied, trigger_type=kind)


def _run_conditions(
    run: Int[np.ndarray, " event"], settings: SimulateSettings
) -> tuple[Float[np.ndarray, "event channel"], Float[np.ndarray, "event channel"]]:
    """Each channel's gain, and the log of its sensors' speed."""
    random = generator(settings, Stream.GAINS)
    shape = (run.max() + 1, len(settings.channels))
    gain = np.exp(settings.instability.gain * random.standard_normal(shape))
    speed = random.standard_normal((shape[0], 1)) + _CHANNELS_OWN_WORKING_POINT * random.standard_normal(shape)
    return gain[run], settings.instability.working_point * speed[run]


def _slips(run: Int[np.ndarray, " event"], settings: SimulateSettings) -> Float[np.ndarray, "event channel"]:
    """A slip lasts to the end of its run."""
    random = generator(settings, Stream.SLIPS)
    instability = settings.instability
    slips = np.zeros((len(run), len(settings.channels)))
    for start, length in zip(*np.unique(run, return_index=True, return_counts=True)[1:], strict=True):
        moments = random.integers(length, size=random.poisson(instability.slips)).tolist()
        moments += [0] * (random.random() < instability.begins_slipped)
        for moment in moments:
            channel = random.integers(len(settings.channels))
            slips[start + moment : start + length, channel] += random.choice(instability.slip_samples)
    return slips


def _strays(count: int, settings: SimulateSettings) -> Float[np.ndarray, "event channel"]:
    random = generator(settings, Stream.STRAYS)
    channels = len(settings.channels)
    strayed = random.random(count) < settings.instability.strays
    samples = random.choice([-1, 1], count) * random.uniform(*_STRAY_S, count) * settings.sample_rate_hz
    return np.eye(channels)[random.integers(channels, size=count)] * (strayed * samples)[:, None]
