"""A whole selection: align the clocks, correct the gain, find the energy scale, and make the cuts."""

import itertools
import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from cdms_jax.errors import listed, require
from cdms_jax.selection import cuts, lines
from cdms_jax.selection.clock_log import ClockLog, name_of
from cdms_jax.selection.clocks import Alignment
from cdms_jax.selection.columns import with_columns
from cdms_jax.selection.cuts import Cut, Quantities
from cdms_jax.selection.drift import Drift
from cdms_jax.selection.order import has_positions
from cdms_jax.selection.settings import ENERGY_WINDOW, SelectSettings
from cdms_jax.selection.source_runs import SourceRuns
from cdms_jax.selection.steadying import with_steady_gains
from cdms_jax.selection.stored import StoredSelection
from cdms_jax.selection.witnesses import Witnesses
from cdms_jax.table.record import Record

_OWN_ENERGY = "energy_given"
_MOST_MISMATCH = 0.03
_ROUNDING = 1e-6  # of a table that was saved in float32

_log = logging.getLogger(__name__)


class Selection(NamedTuple):
    table: pd.DataFrame  # every row, with `cuts`, and `energy` in keV where the lines were found
    cuts: dict[str, Cut]
    clocks: ClockLog | None
    drift: Drift | None
    stored: StoredSelection
    notes: list[str]


def select_events(table: pd.DataFrame, settings: SelectSettings) -> Selection:
    """`table` is tidy."""
    scan = SourceRuns.of(table, settings)
    has_our_energy = _has_our_energy(table, scan)
    clocks = None
    if settings.align_clocks and (alignment := Alignment.of(table)):
        table = alignment.table()
        clocks = ClockLog.of(alignment)
        _log.info(clocks.summary())
    table, found_drift = with_steady_gains(table, scan)
    quantities = scan.quantities(table)
    require(quantities.present(), "has neither the amplitudes nor the times that the cuts need.")
    if not has_positions(table):
        quantities = quantities._replace(share=None)
    total = np.full(len(table), np.nan) if quantities.energy is None else quantities.energy[:, 0]
    scales = scan.scales(total, settings.energy_window or ENERGY_WINDOW)
    made = _cuts(quantities, total, scales, scan)
    notes = _notes(table, scan, quantities, scales, found_drift)
    for note in notes:
        _log.warning(note)
    energy = _energy_columns(table, total / scales, has_our_energy)
    table = with_columns(table, energy | {"cuts": cuts.as_text(made, table)})
    stored = _to_store(scan, made, total, found_drift)
    if stored.gains_need_labels:
        stored = replace(stored, witnesses=Witnesses.of(table, scan.channels))
    return Selection(table, made, clocks, found_drift, stored, notes)


def _has_our_energy(table: pd.DataFrame, scan: SourceRuns) -> bool:
    """Whether an earlier selection wrote the column `energy`, which is then in proportion to the summed amplitude."""
    if "energy" not in table or not Record.of(table).selection:
        return False
    amplitudes = cuts.of_channels(table, scan.channels, "amp")
    if amplitudes is None:
        return False
    ratios = (table["energy"] / amplitudes.sum(axis=1)).to_numpy()
    run_by_run = pd.Series(np.concatenate([ratios[rows] for rows in scan.runs] or [[]]))
    changes = run_by_run.dropna().pct_change().abs()
    return _OWN_ENERGY in table or changes.median() < _ROUNDING


def _energy_columns(table: pd.DataFrame, energy: np.ndarray, has_ours: bool) -> dict[str, np.ndarray]:
    """The user's own energy is kept: under another name, if the lines give one too."""
    if not has_ours and np.isnan(energy).all():
        return {}
    is_own = "energy" in table and _OWN_ENERGY not in table and not has_ours
    return {"energy": energy} | ({_OWN_ENERGY: table["energy"].to_numpy()} if is_own else {})


def _cuts(quantities: Quantities, total: np.ndarray, scales: np.ndarray, scan: SourceRuns) -> dict[str, Cut]:
    limits = scan.settings.limits
    window = limits.get("energy", ENERGY_WINDOW)
    outside = scan.from_lines(total / scales) > window
    judges = {"integral": cuts.unusual, "timing": cuts.unusual, "share": cuts.low_share}
    made = {
        name: judges[name](values, scan.runs, ~outside, limits[name])
        for name, values in quantities.present().items()
        if name in judges and name in limits
    }
    # Where the lines are found, the limits come from events of their size, and weaker ones fail the energy cut.
    weakness = np.where(np.isnan(scales), scan.weakness(total), 1)
    made = {name: cuts.allowing_for_noise(cut, weakness, limits[name]) for name, cut in made.items()}
    if "energy" in limits and np.isfinite(scales).any():
        made["energy"] = Cut(total / scales, outside)
    return made


def _notes(
    table: pd.DataFrame, scan: SourceRuns, quantities: Quantities, scales: np.ndarray, found: Drift | None
) -> list[str]:
    notes = []
    if quantities.energy is not None:
        if scan.settings.correct_gain and found is None:
            notes.append("The gain is not corrected: that needs a column time that varies within a run, and the lines.")
        if blind := [rows for rows in scan.runs if np.isnan(scales[rows[0]])]:
            where = listed(name_of(table, rows) for rows in blind)
            notes.append(f"The lines were not found in the runs {where}, so no energy cut is made there.")
    if lacking := [name for name in scan.settings.limits if name not in quantities.present()]:
        notes.append(f"The table lacks the columns for the cut on {listed(lacking)}, which is not made.")
    energy = np.empty(0) if quantities.energy is None else quantities.energy[:, 0] / scales
    if lines.mismatch(energy, scan.settings.lines_kev, ENERGY_WINDOW) > _MOST_MISMATCH:
        notes.append("The peaks' ratios do not fit lines_kev, so the energies may be wrong. Is this another source?")
    return notes


def _to_store(scan: SourceRuns, made: dict[str, Cut], total: np.ndarray, found: Drift | None) -> StoredSelection:
    curves = sorted(found.curves if found else (), key=lambda curve: curve.time[0])
    overlap = any(later.time[0] < earlier.time[-1] for earlier, later in itertools.pairwise(curves))
    kept = np.isfinite(total) & ~np.any([cut.failed for cut in made.values()], axis=0)
    stored = StoredSelection(
        settings=scan.settings,
        channels=scan.channels,
        reference=scan.reference,
        curves=() if overlap else tuple(curves),  # a time alone would not say which holds
        bounds={name: cut.widest for name, cut in made.items() if cut.widest},
        line_amplitude=float(np.median(total[kept])) if kept.any() else None,
    )
    return stored.for_any_event()
