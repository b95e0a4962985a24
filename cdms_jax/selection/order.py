"""The order in which each run's events were taken, whatever the order of the table's rows."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from cdms_jax.features import TARGETS
from cdms_jax.flags import Flag
from cdms_jax.table.counters import numbers
from cdms_jax.table.marks import Marks
from cdms_jax.table.runs import find_runs

COUNTERS = ("event_number", "event", "Row")
_NO_INTERACTION = {str(flag.name).lower() for flag in (Flag.RANDOM_TRIGGER, Flag.TEST_SIGNAL)}
_DISTINCT_SHARE = 0.9  # with more repeats, a counter began again somewhere, and gives no order


class Ordered(NamedTuple):
    """One run's rows, in the order in which they were taken."""

    rows: Int[np.ndarray, " event"]
    by: str | None  # the column that gives the order; None if there is none


def is_interaction(table: pd.DataFrame) -> Bool[np.ndarray, " row"]:
    """False for random triggers and test signals."""
    marks = Marks.of(table)
    return np.array([not set(text.split("|")) & _NO_INTERACTION for text in marks.texts])[marks.given]


def has_positions(table: pd.DataFrame) -> bool:
    return any(table[name].first_valid_index() is not None for name in table.columns.intersection(TARGETS))


def runs_of(table: pd.DataFrame) -> list[Int[np.ndarray, " event"]]:
    """The rows of each run. Random triggers, test signals and a scan's rows without a position are in none."""
    runs = np.where(is_interaction(table), find_runs(table), -1)
    order = np.argsort(runs, kind="stable")
    groups = np.split(order, 1 + np.flatnonzero(np.diff(runs[order])))
    return [rows for rows in groups if len(rows) and runs[rows[0]] >= 0]


def ordered_runs(table: pd.DataFrame, fingerprints: Float[np.ndarray, " row"]) -> list[Ordered]:
    """Rows with one counter and one fingerprint are one event, given twice."""
    time = numbers(table, "time")
    counters = {name: values for name in COUNTERS if (values := numbers(table, name)) is not None}
    return [_by_time(_by_counter(rows, counters, fingerprints), time) for rows in runs_of(table)]


def _by_time(counted: Ordered, time: np.ndarray | None) -> Ordered:
    if time is None:
        return counted
    times = time[counted.rows]
    known = np.isfinite(times)
    if known.mean() < 0.5 or np.ptp(times[known]) == 0:
        return counted
    # An event without a timestamp stays beside its neighbours, and the counter breaks ties.
    times = np.interp(np.arange(len(times)), np.flatnonzero(known), times[known])
    return Ordered(counted.rows[np.argsort(times, kind="stable")], "time")


def _by_counter(rows: np.ndarray, counters: dict[str, np.ndarray], fingerprints: np.ndarray) -> Ordered:
    fallback = rows
    for name, counter in counters.items():
        ordered = rows[np.argsort(counter[rows], kind="stable")]
        is_copy = fingerprints[ordered[1:]] == fingerprints[ordered[:-1]]
        if 1 + ((np.diff(counter[ordered]) > 0) | is_copy).sum() >= _DISTINCT_SHARE * len(rows):
            return Ordered(ordered, name)
        fallback = ordered
    return Ordered(fallback, None)
