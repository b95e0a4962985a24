"""Which rows of a table were taken together: one stay of the source at one position, or one physics run."""

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from cdms_jax.features import TARGETS
from cdms_jax.table.counters import EARLIEST_DATE_S, numbers
from cdms_jax.table.positions import Positions, find_positions, stretches

_EVENTS_BETWEEN_VISITS = 100
_LONGEST_PAUSE_S = 3 * 3600.0
_RARE_EVENTS = 100  # a pause must also be this many times the usual one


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
    time = _on_one_clock(labels)
    if "series" in labels:
        keys.append(_codes(labels["series"]))
    # One run may fill several files, but only times or rows that count on through them show it.
    elif "file" in labels and not (labelled and (time is not None or "Row" in labels)):
        keys.append(_codes(labels["file"]))
    groups = _combined(keys, len(labels))
    runs[placed] = groups if time is None else _visits(time, groups)
    return runs


def positions_of(table: pd.DataFrame, points: Float[np.ndarray, "row coordinate"]) -> Positions:
    """The rows' source positions, told apart by their files and their order as well as by their labels."""
    groupings = [_codes(table[name]) for name in ("series", "file") if name in table]
    order = next((values for name in ("time", "event") if (values := numbers(table, name)) is not None), None)
    if points.size:
        groupings.append(stretches(points, np.arange(len(table)) if order is None else order.argsort(kind="stable")))
    return find_positions(points, *groupings)


def _on_one_clock(labels: pd.DataFrame) -> Float[np.ndarray, " row"] | None:
    """The times. Series or files whose clocks each began again are laid one after another, with a long pause."""
    time = numbers(labels, "time")
    unit = next((name for name in ("series", "file") if name in labels), None)
    if time is None or unit is None or np.nanmedian(time) > EARLIEST_DATE_S:
        return time
    units = _codes(labels[unit])
    # The middle half of each one's times, which a few wrong timestamps do not move.
    middles = pd.Series(time).groupby(units).quantile(np.array([0.25, 0.75])).unstack().dropna().sort_values(0.25)
    early, late = middles.to_numpy().T
    if (early[1:] >= late[:-1]).all():
        return time
    return time + units * (_RARE_EVENTS + 2) * max(np.nanmax(time) - np.nanmin(time), _LONGEST_PAUSE_S)


def _visits(time: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Split a group where many other events, or a long pause, come between two of its own."""
    rank = np.searchsorted(np.sort(time), time)  # events with one timestamp share a rank
    ties = np.searchsorted(np.sort(time), time, "right") - rank
    order = np.lexsort((time, groups))
    pauses = np.diff(time[order])
    between = np.diff(rank[order]) - ties[order][:-1]
    usual = np.median(pauses[pauses > 0]) if (pauses > 0).any() else 0.0
    away = (between > _EVENTS_BETWEEN_VISITS) & np.isfinite(pauses)
    new = (np.diff(groups[order]) != 0) | away | (pauses > max(_LONGEST_PAUSE_S, _RARE_EVENTS * usual))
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
