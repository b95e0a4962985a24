"""A table's runs, as each step of a selection sees them."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from cdms_jax.errors import require
from cdms_jax.selection import lines
from cdms_jax.selection.clock_log import name_of
from cdms_jax.selection.clocks import Clocks, stays_in
from cdms_jax.selection.cuts import Quantities, of_channels
from cdms_jax.selection.jumps import jump_times
from cdms_jax.selection.order import has_positions, runs_of
from cdms_jax.selection.settings import SelectSettings
from cdms_jax.table.counters import numbers
from cdms_jax.table.intake import Intake, take_in

_log = logging.getLogger(__name__)


class SourceRuns(NamedTuple):
    channels: tuple[str, ...]
    reference: str
    runs: list[np.ndarray]  # the rows of each, without those that have a flag
    members: list[np.ndarray]  # all rows of the same runs, but for random triggers and test signals
    settings: SelectSettings

    @classmethod
    def of(cls, table: pd.DataFrame, settings: SelectSettings) -> SourceRuns:
        intake = take_in(table)
        require(intake.channels, "has no pulse columns such as PCr20.")
        clean = intake.marks.clean
        clocks = None if has_positions(table) else Clocks.of(table)
        runs = [run.rows for run in stays_in(table, clocks.starts_in(table))] if clocks else runs_of(table)
        members = [rows for rows in _split_at_jumps(table, intake, runs, settings.lines_kev) if clean[rows].any()]
        return cls(intake.channels, str(intake.reference), [rows[clean[rows]] for rows in members], members, settings)

    def quantities(self, table: pd.DataFrame) -> Quantities:
        return Quantities.of(table, self.channels, self.reference)

    def scales(self, total: Float[np.ndarray, " row"], window: float) -> Float[np.ndarray, " row"]:
        """The summed amplitude for each keV in the row's run; NaN where the lines are not found."""
        scales = np.full(len(total), np.nan)
        for rows in self.runs:
            scales[rows] = lines.find_scale(total[rows], self.settings.lines_kev, window)
        return scales

    def weakness(self, total: Float[np.ndarray, " row"]) -> Float[np.ndarray, " row"]:
        """The median summed amplitude of the row's run over its own; NaN where that is unknown."""
        weakness = np.full(len(total), np.nan)
        for rows in self.runs:
            if len(pulses := rows[np.isfinite(total[rows]) & (total[rows] > 0)]):
                weakness[pulses] = np.median(total[pulses]) / total[pulses]
        return weakness

    def from_lines(self, energy: Float[np.ndarray, " row"]) -> Float[np.ndarray, " row"]:
        return np.abs(lines.offset_from_lines(energy, self.settings.lines_kev))


def _split_at_jumps(
    table: pd.DataFrame, intake: Intake, runs: list[np.ndarray], lines_kev: tuple[float, ...]
) -> Iterator[np.ndarray]:
    """Each side of a large jump in the gain is a run, with an energy scale of its own."""
    time = numbers(table, "time")
    amplitudes = of_channels(table, intake.channels, "amp")
    if time is None or amplitudes is None:
        yield from runs
        return
    total = np.where(intake.marks.clean, amplitudes.sum(axis=1), np.nan)
    for rows in runs:
        jumps = jump_times(time[rows], total[rows], lines_kev)
        if not jumps:
            yield rows
            continue
        _log.warning("The gain jumps in the run %s, so its parts are selected apart.", name_of(table, rows))
        # An event without a time goes with the row before it.
        part_of = np.searchsorted(jumps, pd.Series(time[rows]).ffill().bfill(), "right")
        yield from (rows[part_of == part] for part in range(len(jumps) + 1))
