"""Gain correction, then the paper's four cuts. Each run's limits come from its own events."""

import logging
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cdms_jax.detector import LINES_KEV
from cdms_jax.errors import listed, require
from cdms_jax.features import TARGETS, column
from cdms_jax.selection import lines, stored
from cdms_jax.selection.gain import Gains, fit_gains
from cdms_jax.settings import plain, require_positive
from cdms_jax.table.intake import take_in
from cdms_jax.table.marks import Marks
from cdms_jax.table.runs import find_runs

CUTS = ("integral", "timing", "share", "energy")
_DRIFTING_WINDOW = 0.11  # of the lines, before the gain is corrected
_FEWEST_EVENTS = 10

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SelectSettings:
    """A limit of None turns its cut off. Sigmas are robust, and taken over a run's events in the lines."""

    correct_gain: bool = True
    integral_sigmas: float | None = 4.5  # of the integral amplitude over the template's
    timing_sigmas: float | None = 6.0  # of any reduced feature
    share_sigmas: float | None = 4.0  # below the usual share of the channel nearest the source
    energy_window: float | None = 0.07  # half width round each line, as a share of its energy
    lines_kev: tuple[float, ...] = LINES_KEV

    def __post_init__(self) -> None:
        require_positive(self, "", "integral_sigmas", "timing_sigmas", "share_sigmas", "energy_window")
        require(self.lines_kev and min(self.lines_kev) > 0, "lines_kev must list energies above zero.")


class Selection(NamedTuple):
    table: pd.DataFrame  # every row, with `cuts`, and `energy` in keV where the lines were found
    pulls: dict[str, np.ndarray]  # what each cut judged by, for each row: sigmas, or keV
    gains: Gains | None
    channels: tuple[str, ...]
    record: dict[str, Any]
    notes: list[str]


def select_events(table: pd.DataFrame, settings: SelectSettings) -> Selection:
    _, channels, reference, marks = take_in(table)
    require(channels and reference, "has no pulse columns such as PCr20.")
    assert reference
    found = stored.quantities(table, channels, reference)
    require(found, "has neither the amplitudes nor the times that the cuts need.")
    good = marks.clean & np.isfinite(np.hstack(list(found.values()))).all(axis=1)
    points = table[[name for name in TARGETS if name in table]].to_numpy(float)
    runs = np.full(len(table), -1)
    runs[good] = find_runs(table[good])
    groups = [np.flatnonzero(runs == run) for run in range(runs.max() + 1)]
    notes, gains = [], None

    if "energy" in found:
        if column(channels[0], "gain") in table:  # start again from the measured amplitudes
            table = stored.corrected(table, channels, np.ones((len(table), len(channels))))
        if settings.correct_gain and (gains := _drift(table, channels, reference, runs, groups, settings)):
            table = stored.corrected(table, channels, gains.at(table["time"].to_numpy(float)))
        elif settings.correct_gain:
            notes.append(
                "The gain is not corrected: that needs a column time that varies within a position, and the lines."
            )
        found = stored.quantities(table, channels, reference)

    window = settings.energy_window or SelectSettings.energy_window or 0.0
    total = found["energy"][:, 0] if "energy" in found else np.full(len(table), np.nan)
    scale = _scales(total, groups, settings.lines_kev, window)
    energy = total / scale
    outside = np.abs(lines.offset_from_lines(energy, settings.lines_kev)) > window
    if "energy" in found and (blind := [rows for rows in groups if np.isnan(scale[rows[0]])]):
        where = listed(" ".join(f"{value:g}" for value in points[rows[0]]) or "of this table" for rows in blind)
        notes.append(f"The lines were not found at position {where}, so no energy cut is made there.")

    pulls, failed, bounds = {}, {}, dict[str, list]()
    if points.size and "energy" in found:
        found["share"] = (
            table[[column(channel, "amp") for channel in channels]].to_numpy()
            / np.where(total > 0, total, np.nan)[:, None]
        )
    for name in CUTS[:3]:
        if (limit := getattr(settings, f"{name}_sigmas")) and name in found:
            pulls[name], envelope = _pulls(found[name], groups, ~outside, limit, one_sided=name == "share")
            failed[name] = pulls[name] < -limit if name == "share" else np.abs(pulls[name]) > limit
            bounds |= {name: envelope} if envelope and name != "share" else {}
    if settings.energy_window and np.isfinite(scale).any():
        pulls["energy"], failed["energy"] = energy, outside
        low, high = min(settings.lines_kev) * (1 - window), max(settings.lines_kev) * (1 + window)
        bounds["energy"] = [[np.nanmin(scale) * low], [np.nanmax(scale) * high]]
    limits = {name: getattr(settings, "energy_window" if name == "energy" else f"{name}_sigmas") for name in CUTS}
    if lacking := [name for name in CUTS if limits[name] and name not in found]:
        notes.append(f"The table lacks the columns for the cut on {listed(lacking)}, which is not made.")

    cuts = np.full(len(table), "", object)
    for name, rows in failed.items():
        cuts[rows] = np.where(cuts[rows] == "", name, cuts[rows] + f"|{name}")
    for note in notes:
        _log.warning(note)
    record = {"settings": plain(settings), "channels": channels, "reference": reference, "bounds": bounds}
    record["gains"] = gains and [part.tolist() for part in gains]
    extra = {"energy": energy} if np.isfinite(energy).any() else {}
    return Selection(table.assign(**extra, cuts=cuts), pulls, gains, channels, record, notes)


def cut_flow(table: pd.DataFrame) -> pd.DataFrame:
    """How many rows each step marks by itself, and how many are left after it and all before."""
    cuts = pd.Series(Marks.of(table, "cuts").text())
    steps = {"all events": np.zeros(len(table), bool), "flags": ~Marks.of(table).clean}
    steps |= {name: cuts.str.contains(name).to_numpy(bool) for name in CUTS}
    left = (~np.logical_or.accumulate(list(steps.values()))).sum(axis=1)
    marked = [int(rows.sum()) for rows in steps.values()]
    return pd.DataFrame({"step": list(steps), "marked": marked, "left": left, "left (%)": 100 * left / len(table)})


def _scales(total: np.ndarray, groups: list[np.ndarray], lines_kev: tuple[float, ...], window: float) -> np.ndarray:
    scale = np.full(len(total), np.nan)
    for rows in groups:
        scale[rows] = lines.find_scale(total[rows], lines_kev, window)
    return scale


def _drift(
    table: pd.DataFrame,
    channels: tuple[str, ...],
    reference: str,
    runs: np.ndarray,
    groups: list[np.ndarray],
    settings: SelectSettings,
) -> Gains | None:
    if not pd.api.types.is_numeric_dtype(table.get("time")):
        return None
    time, amplitudes = (
        table["time"].to_numpy(float),
        table[[column(channel, "amp") for channel in channels]].to_numpy(),
    )
    energy = amplitudes.sum(axis=1) / _scales(amplitudes.sum(axis=1), groups, settings.lines_kev, _DRIFTING_WINDOW)
    source = np.abs(lines.offset_from_lines(energy, settings.lines_kev)) < _DRIFTING_WINDOW
    timing = stored.quantities(table, channels, reference).get("timing", np.zeros((len(table), 0)))
    if timing.size:
        source &= np.abs(_pulls(timing, groups, source, 1.0)[0]) < 5
    source &= np.isfinite(time) & (amplitudes > 0).all(axis=1)
    if not any(np.ptp(time[rows]) > 0 for group in groups if len(rows := group[source[group]]) >= _FEWEST_EVENTS):
        return None
    line = lines.nearest_line(energy[source], settings.lines_kev)[:, None]
    span = (np.nanmin(time), np.nanmax(time))
    return fit_gains(time[source], amplitudes[source] / line, runs[source], np.hstack([line, timing[source]]), span)


def _pulls(
    values: np.ndarray, groups: list[np.ndarray], core: np.ndarray, limit: float, *, one_sided: bool = False
) -> tuple[np.ndarray, list]:
    """Each row's largest deviation from its run's usual values, in sigmas; and the widest limits."""
    pulls, limits = np.full(len(values), np.nan), []
    for rows in groups:
        if core[rows].sum() < _FEWEST_EVENTS:
            continue
        low, centre, high = np.quantile(values[rows[core[rows]]], (0.1587, 0.5, 0.8413), axis=0)
        # The narrower side is safe from faults that pull one way; the wider allows for a skewed shape.
        sigma = np.clip(
            (high - low) / 2,
            1e-9 * np.abs(centre) + 1e-300,
            2 * np.minimum(high - centre, centre - low) + 1e-6 * np.abs(centre) + 1e-300,
        )
        deviations = (values[rows] - centre) / sigma
        worst = np.full(len(rows), centre.argmax()) if one_sided else np.abs(deviations).argmax(axis=1)
        pulls[rows] = deviations[np.arange(len(rows)), worst]
        limits.append((centre - limit * sigma, centre + limit * sigma))
    return pulls, [np.min(limits, axis=(0, 1)).tolist(), np.max(limits, axis=(0, 1)).tolist()] if limits else []
