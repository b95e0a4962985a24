"""A table made ready for fitting: its features and targets chosen, and its bad rows set aside."""

import functools
import logging
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from cdms_jax import features
from cdms_jax.errors import listed, require
from cdms_jax.evaluation.amplitudes import amplitude_columns, amplitudes_of
from cdms_jax.evaluation.choosing import choose_features, choose_targets
from cdms_jax.evaluation.corrupt import corrupt_events
from cdms_jax.features import TARGETS
from cdms_jax.flags import Flag
from cdms_jax.models.data import Amplitudes, events_by_run
from cdms_jax.table import derived, physics
from cdms_jax.table.intake import Intake, take_in
from cdms_jax.table.marks import Marks
from cdms_jax.table.positions import TOLERANCE_MM, Positions, centres
from cdms_jax.table.record import MIXED, Record
from cdms_jax.table.runs import positions_of

_FARTHEST_MM = 500
_SHORTEST_SCAN_MM = 0.2
_STRAY_SHARE = 0.02  # of the usual number of events at a position
_EVENTS_OF_A_SHORT_RUN = 20  # so many are no stray labels, however long the other runs are
_MOST_DOUBLES = 2**23

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Dataset:
    """`x`, `y` and `runs` hold the usable rows only."""

    x: Float[np.ndarray, "event feature"]
    y: Float[np.ndarray, "event target"]
    runs: Int[np.ndarray, " event"]  # each event's position, as a row of `positions`
    positions: Float[np.ndarray, "position target"]
    names: tuple[str, ...]
    targets: tuple[str, ...]
    reference: str | None
    marks: Marks  # why each of the table's rows is left out
    amplitudes: Amplitudes | None = None

    @functools.cached_property
    def usable(self) -> Bool[np.ndarray, " row"]:
        return self.marks.clean

    @functools.cached_property
    def events(self) -> list[Int[np.ndarray, " _"]]:
        """Those at each position."""
        return events_by_run(self.runs)

    @property
    def left_out(self) -> Counter[str]:
        """Each row counts under its first reason."""
        return self.marks.counts(first_only=True)


def prepare(
    table: pd.DataFrame,
    chosen: str | tuple[str, ...],
    target: tuple[str, ...] | None = None,
    *,
    waveforms: bool = False,
    lines_kev: tuple[float, ...] | None = None,
) -> Dataset:
    """`table` is in the form that `read_table` gives. `waveforms` is for a model that reads them."""
    intake = take_in(table)
    if dead := sorted(set(features.channels_of(filter(features.is_time, table))) - set(intake.channels)):
        _log.warning("Channel %s has no values in this table, and is not used.", listed(dead))
    targets, y = choose_targets(table, target)
    names = choose_features(intake, chosen, waveforms=waveforms)
    require(not set(names) & {*TARGETS, *targets}, "The position cannot be one of the features.")
    require(
        Record.of(table).templates != MIXED or not features.uses_calibration(names),
        "joins tables whose amplitudes come from different templates. "
        "Extract the files together, or with --calibration.",
    )
    columns = derived.columns(intake.table, names, intake.reference)
    places = amplitude_columns(table, names) if waveforms else None
    marks = _marked(intake, columns if places is None else [columns[place] for place in places.flat], y)
    runs = _positions_without_strays(table, y, marks).numbers
    of_pulses = [one for name, one in zip(names, columns, strict=True) if features.parse(name)]
    runs = _without_corrupt(of_pulses, runs, marks)
    rows = np.flatnonzero(marks.clean)
    where = centres(y[rows], runs)
    _require_a_scan(y[rows], where, targets)
    x = derived.stacked(columns, None if marks.clean.all() else rows, _precision(names, len(rows)))
    amplitudes = None if places is None else amplitudes_of(table, rows, names, places, lines_kev)
    dataset = Dataset(x, y[rows], runs, where, names, targets, intake.reference, marks, amplitudes)
    if len(rows) < len(table):
        _log.warning(
            "%d of %d rows are left out: %s.", len(table) - len(rows), len(table), features.tally(dataset.left_out)
        )
    return dataset


def _precision(names: tuple[str, ...], events: int) -> type:
    """Pulses are measured in float32, so a large table of their quantities loses nothing by being kept so."""
    return np.float32 if len(names) * events > _MOST_DOUBLES and all(map(features.parse, names)) else np.float64


def _marked(intake: Intake, columns: list[np.ndarray], y: np.ndarray) -> Marks:
    marks = intake.marks
    marks.add_if_clean(derived.any_missing(columns), Flag.MISSING_VALUE)
    marks.add(~np.isfinite(y).all(axis=1), Flag.NO_POSITION)
    cuts = Marks.of(intake.table, "cuts")
    for number, reasons in enumerate(cuts.texts):
        if reasons:
            marks.add_if_clean(cuts.given == number, Flag.CUT, reasons.replace("|", "+"))
    _mark_repeats(intake.table, y, marks)
    require(marks.clean.any(), f"has no usable row. The first is marked {marks.take(slice(1)).text()[0]}.")
    return marks


def _mark_repeats(table: pd.DataFrame, y: np.ndarray, marks: Marks) -> None:
    """An event that is there twice would count twice, and could lie on both sides of a split."""
    later, earlier = physics.repeated(table, marks.clean)
    relabelled = np.abs(y[later] - y[earlier]).max(axis=1) > TOLERANCE_MM
    require(
        not relabelled.any(),
        f"holds the same events twice under different positions, in {relabelled.sum():,} rows. Check the labels.",
    )
    marks.add(np.isin(np.arange(len(table)), later), Flag.REPEATED)


def _positions_without_strays(table: pd.DataFrame, y: np.ndarray, marks: Marks) -> Positions:
    """A mistyped or cut-off label would count as a whole run, so its row is marked."""
    usable = marks.clean
    found = positions_of(table.loc[usable, table.columns.intersection(["file", "series", "time", "event"])], y[usable])
    sizes = np.bincount(found.numbers)[found.numbers]
    stray = np.zeros(len(table), bool)
    stray[usable] = sizes < min(_EVENTS_OF_A_SHORT_RUN, _STRAY_SHARE * np.median(sizes))
    marks.add(stray, Flag.STRAY_POSITION)
    return found._replace(numbers=pd.factorize(found.numbers[~stray[usable]], sort=True)[0])


def _without_corrupt(columns: list[np.ndarray], runs: np.ndarray, marks: Marks) -> Int[np.ndarray, " event"]:
    """Marks those rows, and gives the positions of the rest."""
    if not columns:
        return runs
    usable = marks.clean
    corrupt = np.zeros(len(usable), bool)
    corrupt[usable] = corrupt_events(columns, np.flatnonzero(usable), runs)
    marks.add(corrupt, Flag.UNLIKE_TRAINING)
    return runs[~corrupt[usable]]


def _require_a_scan(y: np.ndarray, positions: np.ndarray, targets: tuple[str, ...]) -> None:
    farthest = np.abs(y).max(axis=0)
    require(
        farthest.max() < _FARTHEST_MM,
        f"has a position {targets[farthest.argmax()]} of {farthest.max():g}, which cannot be millimetres.",
    )
    require(len(positions) > 1, f"has only one source position ({listed(positions[0])} mm), and a model needs several.")
    require(
        np.ptp(y, axis=0).max() > _SHORTEST_SCAN_MM, f"its positions span {np.ptp(y):.3g}, which cannot be millimetres."
    )
