"""Clock alignment of a stream of events in bounded memory, and the error left where a slip cannot be seen."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from cdms_jax.evaluation.dataset import Dataset
from cdms_jax.features import TARGETS
from cdms_jax.models.base import Estimate
from cdms_jax.selection.clocks import Alignment, Clocks, shifted, shifts_of, stays_in
from cdms_jax.selection.order import COUNTERS
from cdms_jax.selection.starts import Starts
from cdms_jax.table import derived
from cdms_jax.table.record import Record

EVENTS_TO_TELL = 60  # in a run: half of them on each side of a slip
_WINDOW_VALUES = 2**24  # start times and shapes that are searched together
_OVERLAP_SHARE = 1 / 32  # of a window that is searched again, on each side of the cut
_LABELS = [*TARGETS, *COUNTERS, "time", "series", "file", "flags"]
_SAMPLE_EVENTS = 2**14
_TRIAL_EVENTS = 200


class ClockPolicy(NamedTuple):
    """What a model does about slips. The default is what models of format 1 do."""

    align: bool = False
    clocks: Clocks | None = None  # those that its training compared
    sigma_mm: tuple[float, ...] = ()  # for each target, what slips like those of its training would cost

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any] | None) -> ClockPolicy:
        if not stored:
            return cls()
        clocks = stored["clocks"]
        clocks = clocks and Clocks(tuple(clocks["channels"]), clocks["reference"], tuple(clocks["levels"]))
        return cls(stored["align"], clocks, tuple(stored["sigma_mm"]))

    def to_stored(self) -> dict[str, Any]:
        return self._asdict() | {"clocks": self.clocks and self.clocks._asdict()}


class SlipSample(NamedTuple):
    """Some of a training's events, with their rows of its table."""

    events: Int[np.ndarray, " event"]
    alignment: Alignment

    @classmethod
    def of(cls, alignment: Alignment, dataset: Dataset) -> SlipSample:
        events = np.arange(0, len(dataset.x), 1 + len(dataset.x) // _SAMPLE_EVENTS)
        return cls(events, alignment.take(np.flatnonzero(dataset.usable)[events]))

    def policy(
        self, dataset: Dataset, seen: Bool[np.ndarray, " event"], estimate: Callable[[np.ndarray], Estimate]
    ) -> ClockPolicy:
        """Any channel may slip, as often and as far as the channels did in the runs that the model saw."""
        clocks = self.alignment.clocks
        rows = np.flatnonzero(seen[self.events])
        shifts = self.alignment.total_shifts()[rows]
        if not shifts.any():
            return ClockPolicy(align=True, clocks=clocks)
        size = np.median(np.abs(shifts[shifts != 0]))
        some = self.alignment.table(rows[:: 1 + len(rows) // _TRIAL_EVENTS])
        slips = np.vstack([np.zeros(len(clocks.channels)), size * np.eye(len(clocks.channels))])
        trials = (shifted(some, clocks, np.tile(-slip, (len(some), 1)), self.alignment.record) for slip in slips)
        x = np.vstack([derived.matrix(trial, dataset.names, dataset.reference) for trial in trials])
        positions = np.reshape(estimate(x).position, (len(slips), len(some), -1))
        squares = np.nan_to_num(positions[1:] - positions[0]) ** 2
        sigma = np.sqrt((shifts != 0).mean() * squares.mean(axis=1).sum(axis=0))
        return ClockPolicy(align=True, clocks=clocks, sigma_mm=tuple(sigma.tolist()))


class Correction(NamedTuple):
    """The shifts of a whole input, as stretches of rows that share them."""

    clocks: Clocks | None
    record: Record
    first_rows: Int[np.ndarray, " stretch"]
    shifts: Float[np.ndarray, "stretch channel"]
    unsure: Bool[np.ndarray, " stretch"]  # where the events are too few to tell, or have no order

    def applied(self, table: pd.DataFrame, rows: Int[np.ndarray, " row"]) -> pd.DataFrame:
        """`rows` are the numbers of the table's rows in the input."""
        if self.clocks is None or not self.shifts.any():
            return table
        return shifted(table, self.clocks, self.shifts[self._stretches(rows)], self.record)

    def may_have_slipped(self, rows: Int[np.ndarray, " row"]) -> Bool[np.ndarray, " row"]:
        return self.unsure[self._stretches(rows)]

    def _stretches(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.first_rows, rows, "right") - 1


class ClockWatch:
    """Takes an input's pieces in turn. One that fits a window is aligned exactly as training would align it."""

    def __init__(self, policy: ClockPolicy, record: Record) -> None:
        self._policy = policy
        self._record = record
        self._clocks: Clocks | None = None
        self._labels: list[pd.DataFrame] = []
        self._starts: list[Starts] = []
        self._first_row = 0  # of the window
        self._settled = np.zeros((0, 0))  # the shifts of the window's first rows, from the window before
        self._stretches: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def add(self, table: pd.DataFrame) -> None:
        if not self._policy.align:
            return
        if not self._labels:
            known = self._policy.clocks
            self._clocks = known.within(table) if known else Clocks.of(table)
        if self._clocks is None:
            return
        window = _WINDOW_VALUES // (len(self._clocks.channels) * (1 + len(self._clocks.levels)))
        for start in range(0, len(table), window):
            if sum(map(len, self._labels)) >= window:
                self._search(overlap=int(window * _OVERLAP_SHARE))
            piece = table.iloc[start : start + window]
            self._labels.append(piece[piece.columns.intersection(_LABELS)].copy())
            self._starts.append(self._clocks.starts_in(piece))

    def finish(self) -> Correction:
        if not self._labels:
            return Correction(None, self._record, np.zeros(1, int), np.zeros((1, 0)), np.ones(1, bool))
        self._search(overlap=0)
        return Correction(self._clocks, self._record, *map(np.concatenate, zip(*self._stretches, strict=True)))

    def _search(self, overlap: int) -> None:
        """Settle the window but for its last rows, and begin the next with those and as many before them."""
        labels = pd.concat(self._labels, ignore_index=True)
        starts = Starts(*map(np.concatenate, zip(*self._starts, strict=True)))
        self._starts.clear()
        runs = [run.rows for run in stays_in(labels, starts) if run.by]
        shifts = shifts_of(starts, runs)
        unsure = np.ones(len(labels), bool)
        for rows in runs:
            unsure[rows] = starts.take(rows).measured()[1].sum() < EVENTS_TO_TELL
            if len(earlier := rows[rows < len(self._settled)]):
                shifts[rows] += np.median(self._settled[earlier] - shifts[earlier], axis=0)
        stop = len(labels) - overlap
        self._keep(np.arange(len(self._settled), stop), shifts, unsure)
        again = np.arange(stop - overlap, len(labels))
        self._labels = [labels.iloc[again]]
        self._starts = [starts.take(again)]
        self._settled = shifts[again[:overlap]]
        self._first_row += stop - overlap

    def _keep(self, rows: np.ndarray, shifts: np.ndarray, unsure: np.ndarray) -> None:
        changes = np.diff(shifts[rows], axis=0).any(axis=1) | np.diff(unsure[rows])
        firsts = rows[np.append(True, changes)]
        self._stretches.append((self._first_row + firsts, shifts[firsts], unsure[firsts]))
