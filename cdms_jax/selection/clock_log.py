"""What alignment did to a table, small enough to keep with a run: the slips, and a sample of start times."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cdms_jax.features import TARGETS
from cdms_jax.selection.clocks import US, Alignment, Clocks
from cdms_jax.selection.order import Ordered
from cdms_jax.selection.starts import FLOOR_US

_MOST_RUNS = 16  # in the sample
_MOST_EVENTS = 400  # of each


class Slip(NamedTuple):
    run: str
    by: str  # the column that orders the run
    first: str  # its value at the first event after the slip
    channel: str
    delay_us: float
    events_before: int
    events_after: int


class RunSample(NamedTuple):
    """Start times less the reference channel's, in µs, (event, other channel), in the order of the run."""

    run: str
    before: list[list[float]]
    after: list[list[float]]


@dataclass(frozen=True)
class ClockLog:
    reference: str
    others: tuple[str, ...]
    sample_rate_hz: float | None
    runs: int
    unordered_runs: int
    slips: tuple[Slip, ...]
    samples: tuple[RunSample, ...]

    @classmethod
    def of(cls, alignment: Alignment) -> ClockLog:
        """It also has the slips that an earlier alignment of the table took out."""
        table, record, clocks, runs, _ = alignment
        shifts = alignment.total_shifts()
        ordered = [run for run in runs if run.by]
        slips = [tuple(_slips(table, clocks, run, shifts[run.rows])) for run in ordered]
        shown = sorted(range(len(ordered)), key=lambda place: (not slips[place], -len(ordered[place].rows)))
        samples = _samples(alignment, [ordered[place] for place in sorted(shown[:_MOST_RUNS])])
        return cls(
            reference=clocks.reference,
            others=tuple(channel for channel in clocks.channels if channel != clocks.reference),
            sample_rate_hz=record.setup.detector.sample_rate_hz if record.setup else None,
            runs=len(runs),
            unordered_runs=len(runs) - len(ordered),
            slips=tuple(slip for some in slips for slip in some),
            samples=tuple(sample for sample in samples if sample.after),
        )

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> ClockLog:
        slips = tuple(Slip(**slip) for slip in stored["slips"])
        samples = tuple(RunSample(**sample) for sample in stored["samples"])
        return cls(**{**stored, "others": tuple(stored["others"]), "slips": slips, "samples": samples})

    def to_stored(self) -> dict[str, Any]:
        slips = [slip._asdict() for slip in self.slips]
        return vars(self) | {"slips": slips, "samples": [sample._asdict() for sample in self.samples]}

    @property
    def count(self) -> int:
        """Channels that jump at one moment count once."""
        return len({(slip.run, slip.first, slip.events_before) for slip in self.slips})

    def summary(self) -> str:
        searched = self.runs - self.unordered_runs
        unordered = "no column time, event or Row gives the order of the events"
        if not searched:
            return f"Clocks were not aligned: {unordered}."
        text = f"No clock slip was found in {_counted(searched, 'run')}."
        if self.slips:
            slipped = len({slip.run for slip in self.slips})
            text = f"Took out {_counted(self.count, 'clock slip')}, in {slipped} of {_counted(searched, 'run')}."
        return text + (f" In {_counted(self.unordered_runs, 'other run')}, {unordered}." if self.unordered_runs else "")


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _slips(table: pd.DataFrame, clocks: Clocks, run: Ordered, shifts: np.ndarray) -> Iterator[Slip]:
    jumps = np.diff(shifts, axis=0)
    places, channels = np.nonzero(np.abs(jumps) > FLOOR_US * US)
    if not len(places):
        return
    name = name_of(table, run.rows)
    firsts = table[run.by].iloc[run.rows[places + 1]]
    for place, channel, first in zip(places.tolist(), channels, firsts, strict=True):
        delay_us = round(float(jumps[place, channel] / US), 2)
        at = f"{first:.13g}" if isinstance(first, float) else str(first)
        yield Slip(name, str(run.by), at, clocks.channels[channel], delay_us, place + 1, len(jumps) - place)


def _samples(alignment: Alignment, runs: list[Ordered]) -> Iterator[RunSample]:
    if not runs:
        return
    clocks = alignment.clocks
    chosen = [run.rows[:: 1 + len(run.rows) // _MOST_EVENTS] for run in runs]
    rows = np.concatenate(chosen)
    some = alignment.source.iloc[rows]  # all at once, as pandas takes longer over the columns than over the rows
    starts = clocks.starts_in(some)
    before = starts.start + clocks.shifts_in(some) / US
    after = starts.start - alignment.shifts[rows] / US
    reference = clocks.channels.index(clocks.reference)
    relative = [np.delete(part - part[:, [reference]], reference, axis=1) for part in (before, after)]
    places = np.split(np.arange(len(rows)), np.cumsum([len(own) for own in chosen])[:-1])
    for run, own in zip(runs, places, strict=True):
        events = own[starts.take(own).measured()[1]]
        rounded = (np.nan_to_num(part[events]).round(1).tolist() for part in relative)
        yield RunSample(name_of(alignment.source, run.rows), *rounded)


def name_of(table: pd.DataFrame, rows: np.ndarray) -> str:
    """For a run with these rows: the source's position, or else the series or file."""
    some = rows[:: 1 + len(rows) // _MOST_EVENTS]
    points = np.array([table[name].to_numpy(float)[some] for name in table.columns if name in TARGETS], ndmin=2).T
    points = points[~np.isnan(points).any(axis=1)]
    if points.size and (points.std(axis=0) < 1).all():
        return ", ".join(f"{value:g}" for value in points.mean(axis=0).round(3) + 0.0) + " mm"
    names = (str(table[name].iloc[rows[0]]) for name in ("series", "file") if name in table)
    return next(names, f"from row {rows.min()}")
