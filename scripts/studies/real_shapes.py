"""Weak events with the published scan's pulse shapes, each position left out in turn.

No labelled waveforms are public. These are drawn through each event's 16 crossings a channel, after its clock slips
are taken out, with its real amplitudes. The noise is the simulator's.

    python -m scripts.studies.real_shapes
"""

import tempfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from scipy.interpolate import PchipInterpolator

import cdms_jax as cdms
from cdms_jax import features
from cdms_jax.detector import LINES_KEV, PAPER_CHANNELS, PRETRIGGER_SAMPLES, SAMPLE_RATE_HZ
from cdms_jax.selection.clocks import Alignment
from scripts.studies.scores import AT_THE_LINES, TIMING_ALONE, scores

LEVELS = np.array([*features.RISING_PERCENT, 100, *features.FALLING_PERCENT]) / 100
COUNTS_AT_THE_LINES = 1400.0  # a channel's mean height, as in the simulator
WEAK_KEV = (1.0, 0.25)


def sample_of(scan: pd.DataFrame, events_a_position: int) -> pd.DataFrame:
    aligned = Alignment.of(scan).table()
    return aligned.sample(frac=1, random_state=0).groupby("y").head(events_a_position).sort_values(["y", "Row"])


def pulse_through(crossings_s: np.ndarray, clock_s: np.ndarray) -> np.ndarray:
    """Of height 1. It starts smoothly before r10, and goes on falling after f20 as it did from f40."""
    times = np.maximum.accumulate(crossings_s) + 1e-9 * np.arange(len(LEVELS))
    start = times[0] - 2 * (times[1] - times[0])
    body = PchipInterpolator([start - 1, start, *times], [0, 0, *LEVELS])(np.minimum(clock_s, times[-1]))
    return body * 2 ** -(np.maximum(clock_s - times[-1], 0) / (times[-1] - times[-2]))


def pulses_of(events: pd.DataFrame, samples: int = 4096) -> np.ndarray:
    """In counts, as (event, channel, sample)."""
    clock = (np.arange(samples) - PRETRIGGER_SAMPLES) / SAMPLE_RATE_HZ
    names = [features.column(channel, level) for channel in PAPER_CHANNELS for level in features.CROSSINGS]
    crossings = events.reindex(columns=names, fill_value=0.0).to_numpy().reshape(len(events), -1, len(LEVELS))
    crossings = crossings - crossings[..., 1].min(axis=1)[:, None, None]  # the first channel sets off the trigger
    heights = events[[features.column(channel, "amp") for channel in PAPER_CHANNELS]].to_numpy()
    shapes = np.array([[pulse_through(one, clock) for one in event] for event in crossings], np.float32)
    return shapes * (COUNTS_AT_THE_LINES * heights / heights.mean())[..., None].astype(np.float32)


def noise(events: int, seed: int) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "noise.h5")
        cdms.simulate(path, positions_mm=[0], events_per_position=events, counts_per_kev=1e-6, seed=seed)
        with h5py.File(path) as file:
            return file["traces"][:]


def tables_of(scan: pd.DataFrame, events_a_position: int) -> dict[str, pd.DataFrame]:
    """The same events at each energy."""
    events = sample_of(scan, events_a_position)
    pulses = pulses_of(events)
    labels = {"y": events["y"].to_numpy(), "true_y": events["y"].to_numpy()}
    strong = cdms.extract(pulses + noise(len(pulses), seed=0)).assign(**labels)
    tables = {AT_THE_LINES: strong}
    for seed, energy in enumerate(WEAK_KEV, 1):
        traces = pulses * np.float32(energy / np.mean(LINES_KEV)) + noise(len(pulses), seed)
        tables[f"{energy:g} keV"] = cdms.extract(traces, calibration=strong).assign(**labels)
    return tables


def study(tables: dict[str, pd.DataFrame], every: int = 1) -> pd.DataFrame:
    """Every `every`-th position is left out in turn."""
    strong = tables[AT_THE_LINES]
    results: dict[str, list[pd.DataFrame]] = {}
    for position in np.unique(strong["y"])[::every]:
        split = {"positions_mm": [position]}
        whole = cdms.train(strong, split=split)
        trials = {TIMING_ALONE: (cdms.train(strong, features="timing", split=split), strong)}
        trials |= {name: (whole, table) for name, table in tables.items()}
        for name, (run, table) in trials.items():
            results.setdefault(name, []).append(run.predict(table[table["y"] == position]))
    return pd.DataFrame({name: scores(pd.concat(parts)) for name, parts in results.items()}).T


if __name__ == "__main__":
    print(study(tables_of(cdms.published_scan(), events_a_position=200)).round(2).to_string())
