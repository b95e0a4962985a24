"""Clock alignment: each run's later stretches are moved back to its first, from that run's own events alone."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from cdms_jax.detector import reference_channel
from cdms_jax.features import CROSSINGS, TIME_ZERO, column
from cdms_jax.selection.order import Ordered, ordered_runs
from cdms_jax.selection.slips import Starts, find_delays
from cdms_jax.table import derived
from cdms_jax.table.marks import Marks

US = 1e-6
_ROWS_TOGETHER = 2**15
_SHAPE_LEVELS = ("r10", "r30", "r70")  # beside the rise


class Clocks(NamedTuple):
    """The channels whose starts a table gives, and the other columns that alignment reads."""

    channels: tuple[str, ...]
    reference: str
    levels: tuple[str, ...]  # `rise`, and crossings

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Clocks | None":
        """None where no two channels have start times to compare."""
        live = derived.live_channels(table)
        if not live:
            return None
        reference = reference_channel(live)
        channels = tuple(name for name in live if derived.available(table, [column(name, "start")], reference))
        if len(channels) < 2 or reference not in channels:
            return None
        names = {level: [column(name, level) for name in channels] for level in ("rise", *_SHAPE_LEVELS)}
        levels = tuple(level for level, own in names.items() if derived.available(table, own, reference) == own)
        return cls(channels, reference, levels)

    def starts_in(self, table: pd.DataFrame) -> Starts:
        """In µs. Rows with a flag are NaN."""
        start = np.empty((len(self.channels), len(table)), np.float32)
        shape = np.empty((len(self.channels), len(self.levels), len(table)), np.float32)
        with np.errstate(invalid="ignore", over="ignore"):
            for place, channel in enumerate(self.channels):
                names = [column(channel, quantity) for quantity in (TIME_ZERO, *self.levels)]
                zero, *others = derived.columns(table, names, self.reference)
                start[place] = zero / US
                for index, (level, values) in enumerate(zip(self.levels, others, strict=True)):
                    shape[place, index] = (values - zero if level in CROSSINGS else values) / US
        start[:, ~Marks.of(table).clean] = np.nan
        return Starts(start.T, shape.transpose(2, 0, 1))

    def shifts_in(self, table: pd.DataFrame) -> Float[np.ndarray, "row channel"]:
        """What has been taken off each channel's times so far, in seconds."""
        shifts = np.zeros((len(table), len(self.channels)))
        for place, channel in enumerate(self.channels):
            if (name := column(channel, "shift")) in table:
                shifts[:, place] = np.nan_to_num(table[name].to_numpy(float))
        return shifts


class Alignment(NamedTuple):
    """The slips found in a table. One that has been aligned has none, so none is taken out twice."""

    source: pd.DataFrame
    clocks: Clocks
    runs: list[Ordered]
    shifts: Float[np.ndarray, "row channel"]  # in seconds

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Alignment | None":
        """`table` is tidy. None if it has no clocks to compare."""
        clocks = Clocks.of(table)
        if clocks is None:
            return None
        runs = ordered_runs(table)
        shifts = np.zeros((len(table), len(clocks.channels)))
        if ordered := [run.rows for run in runs if run.by]:
            starts = clocks.starts_in(table)
            for rows in ordered:
                shifts[rows] = delays_of(starts.take(rows)) * US
        return cls(table, clocks, runs, shifts)

    def table(self, rows: np.ndarray | slice = slice(None)) -> pd.DataFrame:
        """With a column P?shift for each channel if any clock slipped, and otherwise as it was."""
        return shifted(self.source.iloc[rows], self.clocks, self.shifts[rows])

    def rewrite(self, x: Float[np.ndarray, "event feature"], rows: np.ndarray, names: Sequence[str]) -> None:
        """Align in place the features of these rows, which saves a copy of the whole table."""
        events = np.flatnonzero(self.shifts.any(axis=1)[rows])
        for start in range(0, len(events), _ROWS_TOGETHER):
            some = events[start : start + _ROWS_TOGETHER]
            x[some] = derived.matrix(self.table(rows[some]), names, self.clocks.reference)


def delays_of(run: Starts) -> Float[np.ndarray, "event channel"]:
    """In µs, for one run in order. An event without times has the delays of the one before it."""
    channels, events = measured(run)
    delays = np.zeros(run.start.shape)
    if events.any() and (found := find_delays(run.take(events).of_channels(channels))).any():
        delays[:, channels] = found[np.maximum(np.cumsum(events) - 1, 0)]
    return delays


def measured(run: Starts) -> tuple[Bool[np.ndarray, " channel"], Bool[np.ndarray, " event"]]:
    """The channels that are alive in a run, and the events that have all their times."""
    finite = np.isfinite(run.start + run.shape.sum(axis=2))
    counts = finite.sum(axis=0)
    channels = 2 * counts > np.median(counts)
    return channels, finite[:, channels].all(axis=1) & channels.any()


def shifted(table: pd.DataFrame, clocks: Clocks, shifts: Float[np.ndarray, "row channel"]) -> pd.DataFrame:
    """The table with these delays, in seconds, taken off, and added to its columns P?shift."""
    if not shifts.any():
        return table
    totals = (clocks.shifts_in(table) + shifts).T
    changes = dict(_shifted_times(table, clocks, shifts))
    changes |= {column(channel, "shift"): total for channel, total in zip(clocks.channels, totals, strict=True)}
    return table.assign(**changes)


def _shifted_times(table: pd.DataFrame, clocks: Clocks, shifts: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    own = dict(zip(clocks.channels, np.ascontiguousarray(shifts.T), strict=True))
    # Times that count from the reference channel's start go on doing so.
    (start,) = derived.columns(table, [column(clocks.reference, TIME_ZERO)], clocks.reference)
    of_zero = np.where(start == 0, own[clocks.reference], 0)
    for channel, shift in own.items():
        moves = dict.fromkeys((*CROSSINGS, "start"), shift - of_zero) | {"delay": shift}
        for quantity, move in moves.items():
            if (name := column(channel, quantity)) in table and move.any():
                yield name, table[name].to_numpy() - move
