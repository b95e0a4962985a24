"""A table's gain correction: choose the source's events, fit their drift, and divide all amplitudes by it."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from cdms_jax.features import column
from cdms_jax.selection import cuts, drift, lines
from cdms_jax.selection.drift import Drift, LineEvents
from cdms_jax.selection.gain import corrected
from cdms_jax.selection.source_runs import SourceRuns
from cdms_jax.table.counters import numbers

_DRIFTING_WINDOW = 0.11  # of the lines, before the gain is corrected
_FEWEST_TIMES = 5
_SOURCE_SIGMAS = 5.0  # in timing, within which an event is taken to be the source's


class _Followed(NamedTuple):
    """A run whose gain can be followed."""

    rows: np.ndarray
    used: np.ndarray  # those of source events with sound timestamps
    span: Float[np.ndarray, " 2"]


def with_steady_gains(table: pd.DataFrame, scan: SourceRuns) -> tuple[pd.DataFrame, Drift | None]:
    gains = np.ones((len(table), len(scan.channels)))
    if column(scan.channels[0], "gain") in table:  # start again from the measured amplitudes
        table = corrected(table, scan.channels, gains)
    time = numbers(table, "time")
    amplitudes = cuts.of_channels(table, scan.channels, "amp")
    if time is None or amplitudes is None or not scan.settings.correct_gain:
        return table, None
    energy = amplitudes.sum(axis=1) / scan.scales(amplitudes.sum(axis=1), _DRIFTING_WINDOW)
    line = lines.nearest_line(energy, scan.settings.lines_kev)[:, None]
    timing = scan.quantities(table).timing
    covariates = line if timing is None else np.hstack([line, timing])
    source = (scan.from_lines(energy) < _DRIFTING_WINDOW) & (amplitudes > 0).all(axis=1) & np.isfinite(time)
    if timing is not None:
        source &= np.isfinite(timing).all(axis=1) & ~cuts.unusual(timing, scan.runs, source, _SOURCE_SIGMAS).failed
    followed = [run for rows in scan.members if (run := _followed(rows, time, source))]
    if not followed:
        return table, None
    events = [
        LineEvents(time[run.used], amplitudes[run.used] / line[run.used], covariates[run.used]) for run in followed
    ]
    found = drift.fit_drift(events, np.array([run.span for run in followed]), continuous=scan.settings.continuous_gain)
    # Wrong timestamps make runs of their own, which are short or take no time.
    timed = [rows for rows in scan.members if len(np.unique(time[rows])) >= _FEWEST_TIMES]
    rows_of_curves = (
        [np.concatenate([*timed, *(run.rows for run in followed)])]
        if found.across_runs
        else [run.rows for run in followed]
    )
    for curve, rows in zip(found.curves, rows_of_curves, strict=True):
        gains[rows] = curve.at(time[rows])
    return corrected(table, scan.channels, gains), found


def _followed(rows: np.ndarray, time: np.ndarray, source: Bool[np.ndarray, " row"]) -> _Followed | None:
    if source[rows].sum() < drift.FEWEST_EVENTS:
        return None
    first, last = span = drift.span_of(time[rows][np.isfinite(time[rows])])
    used = rows[source[rows] & (time[rows] >= first) & (time[rows] <= last)]
    return _Followed(rows, used, span) if len(used) >= drift.FEWEST_EVENTS and np.ptp(time[used]) > 0 else None
