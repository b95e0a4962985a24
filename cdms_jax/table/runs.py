"""Which rows of a table were taken together: one stay of the source at one position, or one physics run."""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from cdms_jax.features import TARGETS
from cdms_jax.table.counters import EARLIEST_DATE_S, numbers
from cdms_jax.table.positions import Positions, find_positions, stretches

_EVENTS_BETWEEN_VISITS = 100
_LONGEST_PAUSE_S = 3 * 3600.0  # unless events are rarer than one in a hundredth of this
_SPAN = np.array([0.05, 0.95])  # the quantiles of a file's times, which a few wrong timestamps do not move


def find_runs(table: pd.DataFrame) -> Int[np.ndarray, " row"]:
    """A number for each run, and −1 for a row whose position is missing. The table need have no positions."""
    names = [name for name in TARGETS if name in table and table[name].notna().any()]
    points = table[names].to_numpy(float)
    placed = np.isfinite(points).all(axis=1)
    runs = np.full(len(table), -1)
    if not placed.any():
        return runs
    labels = table.loc[placed, table.columns.intersection(["file", "series", "time", "event", "Row"])]
    positions = positions_of(labels, points[placed])
    labelled = bool(names) and not positions.continuous
    keys = [positions.numbers] if labelled else []
    time = numbers(labels, "time")
    if "series" in labels:
        keys.append(_codes(labels["series"]))
    # One run may fill several files, but only times or rows that count on through them show it.
    elif "file" in labels and not (labelled and (time is not None or "Row" in labels)):
        keys.append(_codes(labels["file"]))
    groups = _combined(keys, len(labels))
    if time is not None and _has_several_clocks(labels, time):
        groups = _visits(time, _by_restarted_files(labels, time, groups), one_clock=False)
    elif time is not None:
        groups = _visits(time, groups, one_clock=True)
    runs[placed] = groups
    return runs


def positions_of(table: pd.DataFrame, points: Float[np.ndarray, "row coordinate"]) -> Positions:
    """The rows' source positions, told apart by their files and their order as well as by their labels."""
    groupings = [_codes(table[name]) for name in ("series", "file") if name in table]
    order = next((values for name in ("time", "event") if (values := numbers(table, name)) is not None), None)
    if points.size:
        groupings.append(stretches(points, np.arange(len(table)) if order is None else order.argsort(kind="stable")))
    return find_positions(points, *groupings)


def _has_several_clocks(labels: pd.DataFrame, time: Float[np.ndarray, " row"]) -> bool:
    """Whether times that name no moment begin again in another series or file."""
    parts = [_codes(labels[name]) for name in ("series", "file") if name in labels]
    if not parts or np.nanmedian(time) > EARLIEST_DATE_S:
        return False
    return bool(_overlap(time, _combined(parts, len(time)), np.zeros(len(time), int)).any())


def _by_restarted_files(labels: pd.DataFrame, time: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Split a group whose files overlap in time, unless a counter shows that they share out one run's events."""
    if "file" not in labels:
        return groups
    files = _codes(labels["file"])
    restarted = _overlap(time, files, groups)
    for name in labels.columns.intersection(["event", "Row"]):
        repeats = pd.DataFrame({"group": groups, name: labels[name].to_numpy()}).duplicated()
        restarted &= np.isin(groups, groups[repeats])
    return _combined([groups, files * restarted], len(groups))


def _overlap(time: np.ndarray, parts: np.ndarray, groups: np.ndarray) -> Bool[np.ndarray, " row"]:
    """The rows of the groups in which two parts cover the same times."""
    spans = pd.Series(time).groupby([groups, parts]).quantile(_SPAN).unstack().dropna()
    first, last = spans.to_numpy().T
    group = spans.index.get_level_values(0).to_numpy()
    order = np.lexsort((first, group))
    earlier, later = order[:-1], order[1:]
    overlapping = (group[earlier] == group[later]) & (first[later] < last[earlier])
    return np.isin(groups, group[later][overlapping])


def _visits(time: np.ndarray, groups: np.ndarray, *, one_clock: bool) -> np.ndarray:
    """Split a group where many other events, or a long pause, come between two of its own."""
    rank = np.searchsorted(np.sort(time), time)  # events with one timestamp share a rank
    ties = np.searchsorted(np.sort(time), time, "right") - rank
    order = np.lexsort((time, groups))
    pauses = np.diff(time[order])
    between = np.diff(rank[order]) - ties[order][:-1]
    usual = np.median(pauses[pauses > 0]) if (pauses > 0).any() else 0.0
    away = one_clock & (between > _EVENTS_BETWEEN_VISITS) & np.isfinite(pauses)
    new = (np.diff(groups[order]) != 0) | away | (pauses > max(_LONGEST_PAUSE_S, 100 * usual))
    visits = np.empty(len(time), int)
    visits[order] = np.append(0, np.cumsum(new))
    return visits


def _codes(column: pd.Series) -> np.ndarray:
    return pd.factorize(column, use_na_sentinel=False)[0]


def _combined(keys: list[np.ndarray], rows: int) -> np.ndarray:
    groups = np.zeros(rows, np.int64)
    for key in keys:
        groups = pd.factorize(groups * (key.max() + 1) + key, sort=True)[0]
    return groups
