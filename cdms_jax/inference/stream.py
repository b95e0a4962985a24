"""Predictions for one input, in two passes: the first judges it as a whole, and the second gives its rows."""

import itertools
import logging
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cdms_jax import features, runtime
from cdms_jax.errors import listed, require
from cdms_jax.flags import Flag
from cdms_jax.inference.checks import Checks
from cdms_jax.inference.clocks import ClockWatch
from cdms_jax.inference.findings import Finding, RowFindings
from cdms_jax.inference.gains import NO_CHANGE, gain_change
from cdms_jax.inference.predictor import Predictor
from cdms_jax.inference.rows import is_placed, prediction_rows
from cdms_jax.inference.sample import MOST_RUNS, RunSamples
from cdms_jax.models.base import Estimate
from cdms_jax.selection.stored import StoredSelection
from cdms_jax.table.channels import without_flags_of
from cdms_jax.table.intake import Intake, take_in
from cdms_jax.table.record import Record, stamp_columns

_BYTES_TO_KEEP = 2**28  # a larger input is read a second time
_AGAIN = "Extract its traces again with --calibration RUN_DIR, or give the traces themselves."
_TOO_MANY_RUNS = (
    f"its runs beyond the first {MOST_RUNS} are judged as one, and some have other gains, so all their rows are "
    "flagged. Give them in separate files."
)

_log = logging.getLogger(__name__)


class _Batch(NamedTuple):
    intake: Intake
    x: np.ndarray
    estimate: Estimate


class Stream:
    """`read` gives the input's tidy pieces, afresh each time. `stored` is the record that came with them."""

    def __init__(
        self, predictor: Predictor, name: str, read: Callable[[], Iterable[pd.DataFrame]], stored: Record
    ) -> None:
        self._predictor = predictor
        self._checks = Checks(predictor)
        self._name = name
        self._read = read
        self._stored = stored
        self._selection = StoredSelection.of(predictor.record)
        self._dead: set[str] = set()
        self.reasons = Counter[str]()  # how many rows have each flag, so far

    def __iter__(self) -> Iterator[pd.DataFrame]:
        samples = RunSamples()
        watch = ClockWatch(self._predictor.slips, self._predictor.record)
        kept: list[pd.DataFrame] | None = []
        size = 0
        for table in self._pieces():
            samples.add(table)
            watch.add(table)
            size += 8 * table.size
            kept = [*kept, table] if kept is not None and (not kept or size < _BYTES_TO_KEEP) else None
        correction = watch.finish()
        if correction.shifts.any():
            _log.info("%s: took out clock slips.", self._name)
        aligned = {run: correction.applied(sample, sample.index.to_numpy()) for run, sample in samples.samples.items()}
        findings = {run: self._finding_in(sample, run) for run, sample in aligned.items()}
        first = 0
        for table in self._pieces() if kept is None else kept:
            rows = first + np.arange(len(table))
            first += len(table)
            found = RowFindings.of(findings, table)
            table = correction.applied(found.with_gains(table), rows)
            yield self._rows(table, found, correction.may_have_slipped(rows))

    def _pieces(self) -> Iterator[pd.DataFrame]:
        selection = self._selection
        for number, table in enumerate(self._read()):
            if number == 0:
                take_in(table.iloc[:: 1 + len(table) // 10_000], self._predictor.reference)
                selection = selection and selection.for_input(table)
            table = without_flags_of(self._comparable(table), self._predictor.record.left_out)
            yield selection.with_gains(table) if selection else table

    def _comparable(self, table: pd.DataFrame) -> pd.DataFrame:
        """Without amplitudes that came from other templates than the model's, if it can do without them."""
        ours = self._predictor.record
        theirs = Record.of(table) if stamp_columns(table) else self._stored
        require(
            not ours.setup or not theirs.setup or ours.setup.gives_the_times_of(theirs.setup),
            f"was extracted with another low-pass filter than the model's data. {_AGAIN}",
        )
        if theirs.templates in (None, ours.templates):
            return table
        require(
            not features.uses_calibration(self._predictor.required)
            and not all(features.uses_calibration([name]) for name in self._predictor.names),
            f"its amplitudes come from other templates than the model's. {_AGAIN}",
        )
        if features.uses_calibration(self._predictor.names):
            _log.warning("%s: has other templates than the model, so only its times are used. %s", self._name, _AGAIN)
        return table.drop(columns=[name for name in table if features.uses_calibration([name])])

    def _batch(self, table: pd.DataFrame) -> _Batch:
        predictor = self._predictor
        intake = take_in(table, predictor.reference, may_refuse=False)
        x = predictor.features_of(intake)
        estimate = predictor.estimate(x)
        missing = ~np.isfinite(x)
        lacking = missing[:, np.isin(predictor.names, predictor.required)].any(axis=1)
        intake.marks.add_if_clean(lacking | (missing.any(axis=1) & ~is_placed(estimate)), Flag.MISSING_VALUE)
        return _Batch(intake, x, estimate)

    def _finding_in(self, sample: pd.DataFrame, run: Hashable) -> Finding:
        """The run is judged as it came, so that no correction can hide wrong wiring."""
        intake, x, estimate = self._batch(sample)
        x, estimate = runtime.take((x, estimate), intake.marks.clean)
        where = f"{self._name} ({run})" if run else self._name
        self._note_dead_channels(x)
        if fault := self._checks.fault(x, estimate, _noise_level(sample)):
            _log.warning("%s: does not fit the training data, and every row is flagged: %s.", where, fault)
            return Finding(unlike=True)
        change = gain_change(self._predictor, x, estimate) if self._predictor.correct_gain else NO_CHANGE
        if change.gains and run is None:
            _log.warning("%s: %s", where, _TOO_MANY_RUNS)
            return Finding(unlike=True)
        if change.gains:
            _log.warning("%s: took out a change of gain since training: %s.", where, change.summary())
        return Finding(change=change)

    def _note_dead_channels(self, x: np.ndarray) -> None:
        """Of events that were placed without some of the channels that the model knows."""
        names = self._predictor.names
        channels = features.channels_of(names)
        heights = {one: name for one in channels if (name := features.amplitude_names([one], 1)[0]) in names}
        lacking = np.isnan(x[:, [names.index(name) for name in heights.values()]])
        dead = set(itertools.compress(heights, lacking[~lacking.all(axis=1)].any(axis=0))) - self._dead
        if dead:
            _log.warning(
                "%s: is placed without the dead channel %s, with wider error bars.", self._name, listed(sorted(dead))
            )
        self._dead |= dead

    def _rows(self, table: pd.DataFrame, found: RowFindings, may_have_slipped: np.ndarray) -> pd.DataFrame:
        intake, x, estimate = self._batch(table)
        marks = intake.marks
        marks.add_if_clean(~is_placed(estimate), Flag.UNLIKE_TRAINING)
        placed = marks.clean
        self._checks.mark(x, estimate, marks)
        for name, failed in (self._selection.failures(intake.table) if self._selection else {}).items():
            marks.add(failed, Flag.CUT, name)
        marks.add(found.unlike, Flag.RUN_UNLIKE_TRAINING)
        self.reasons += marks.counts()
        if slip_sigma := self._predictor.slips.sigma_mm:
            wider: Any = np.hypot(np.asarray(estimate.spread), np.outer(may_have_slipped, slip_sigma))
            estimate = estimate._replace(spread=wider)
        region = self._predictor.likeness.region
        rows = prediction_rows(intake.table, self._predictor.targets, found.widened(estimate), placed, marks, region)
        return rows.assign(**{features.column(channel, "gain"): gain for channel, gain in found.gains.items()})


def _noise_level(sample: pd.DataFrame) -> float:
    """The noise power over the calibration's, from what the waveform fits leave."""
    level = sample[features.FIT_CHI2].median() if features.FIT_CHI2 in sample else np.nan
    return float(np.nan_to_num(level, nan=1.0))
