"""Clock alignment: each run's later stretches are moved back to its first, from that run's own events alone."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from cdms_jax.detector import reference_channel
from cdms_jax.features import CROSSINGS, TIME_ZERO, column
from cdms_jax.selection import amplitudes
from cdms_jax.selection.columns import with_columns
from cdms_jax.selection.moves import find_moves
from cdms_jax.selection.order import Ordered, has_positions, ordered_runs
from cdms_jax.selection.slips import find_delays
from cdms_jax.selection.starts import Starts
from cdms_jax.table import derived
from cdms_jax.table.marks import Marks
from cdms_jax.table.record import Record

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
        return cls(live, reference_channel(live), ("rise", *_SHAPE_LEVELS)).within(table)

    def within(self, table: pd.DataFrame) -> "Clocks | None":
        """As far as a table has the columns."""

        def has(channels: Sequence[str], quantity: str) -> bool:
            names = [column(channel, quantity) for channel in channels]
            return derived.available(table, names, self.reference) == names

        channels = tuple(channel for channel in self.channels if has([channel], "start"))
        if len(channels) < 2 or self.reference not in channels:
            return None
        return Clocks(channels, self.reference, tuple(level for level in self.levels if has(channels, level)))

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
    record: Record
    clocks: Clocks
    runs: list[Ordered]
    shifts: Float[np.ndarray, "row channel"]  # in seconds

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Alignment | None":
        """`table` is tidy. None if it has no clocks to compare."""
        clocks = Clocks.of(table)
        if clocks is None:
            return None
        starts = clocks.starts_in(table)
        runs = stays_in(table, starts)
        shifts = shifts_of(starts, [run.rows for run in runs if run.by])
        return cls(table, Record.of(table), clocks, runs, shifts)

    def take(self, rows: np.ndarray) -> Alignment:
        """A copy of these rows, without their runs."""
        return self._replace(source=self.source.take(rows).copy(), runs=[], shifts=self.shifts[rows])

    def total_shifts(self) -> Float[np.ndarray, "row channel"]:
        """With those that an earlier alignment took out."""
        return self.shifts + self.clocks.shifts_in(self.source)

    def table(self, rows: np.ndarray | slice = slice(None)) -> pd.DataFrame:
        """With a column P?shift for each channel if any clock slipped, and otherwise as it was."""
        return shifted(self.source.iloc[rows], self.clocks, self.shifts[rows], self.record)

    def rewrite(self, x: Float[np.ndarray, "event feature"], rows: np.ndarray, names: Sequence[str]) -> None:
        """Align in place the features of these rows, which saves a copy of the whole table."""
        events = np.flatnonzero(self.shifts[rows].any(axis=1))
        for start in range(0, len(events), _ROWS_TOGETHER):
            some = events[start : start + _ROWS_TOGETHER]
            x[some] = derived.matrix(self.table(rows[some]), names, self.clocks.reference)


def stays_in(labels: pd.DataFrame, starts: Starts) -> list[Ordered]:
    """A table's runs. Where it has no positions, its pulses show when the source moved."""
    runs = ordered_runs(labels, np.nan_to_num(starts.start) @ np.ones(starts.start.shape[1]))
    if has_positions(labels):
        return runs
    pieces = (np.split(run.rows, find_moves(starts.take(run.rows)) if run.by else []) for run in runs)
    return [Ordered(rows, run.by) for run, some in zip(runs, pieces, strict=True) for rows in some]


def shifts_of(starts: Starts, runs: Sequence[np.ndarray]) -> Float[np.ndarray, "row channel"]:
    """In seconds, for runs with these rows in this order. An event without times has those of the one before it."""
    shifts = np.zeros(starts.start.shape)
    for rows in runs:
        run = starts.take(rows)
        channels, events = run.measured()
        if events.any() and (delays := find_delays(run.take(events).of_channels(channels))).any():
            shifts[np.ix_(rows, channels)] = delays[np.maximum(np.cumsum(events) - 1, 0)] * US
    return shifts


def shifted(
    table: pd.DataFrame, clocks: Clocks, shifts: Float[np.ndarray, "row channel"], record: Record
) -> pd.DataFrame:
    """The table with these delays, in seconds, taken off, and added to its columns P?shift."""
    if not shifts.any():
        return table
    totals = (clocks.shifts_in(table) + shifts).T
    own = dict(zip(clocks.channels, np.ascontiguousarray(shifts.T), strict=True))
    changes = dict(_shifted_times(table, clocks.reference, own)) | amplitudes.without_slips(table, own, record)
    changes |= {column(channel, "shift"): total for channel, total in zip(clocks.channels, totals, strict=True)}
    return with_columns(table, changes)


def _shifted_times(table: pd.DataFrame, reference: str, own: dict[str, np.ndarray]) -> Iterator[tuple[str, np.ndarray]]:
    # Times that count from the reference channel's start go on doing so.
    (start,) = derived.columns(table, [column(reference, TIME_ZERO)], reference)
    of_zero = np.where(start == 0, own[reference], 0)
    for channel, shift in own.items():
        moves = dict.fromkeys((*CROSSINGS, "start"), shift - of_zero) | {"delay": shift}
        for quantity, move in moves.items():
            if (name := column(channel, quantity)) in table and move.any():
                yield name, table[name].to_numpy() - move
