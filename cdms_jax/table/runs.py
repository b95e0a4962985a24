"""Which rows of a table were taken together: one stay of the source at one position, or one physics run."""

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from cdms_jax.features import TARGETS
from cdms_jax.table.positions import Positions, find_positions, stretches

_EVENTS_BETWEEN_VISITS = 100
_LONGEST_PAUSE_S = 3 * 3600.0  # unless events are rarer than one in a hundredth of this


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
    time = _numbers(labels, "time")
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
    order = next((values for name in ("time", "event") if (values := _numbers(table, name)) is not None), None)
    if points.size:
        groupings.append(stretches(points, np.arange(len(table)) if order is None else order.argsort(kind="stable")))
    return find_positions(points, *groupings)


def _visits(time: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Split a group where many other events, or a long pause, come between two of its own."""
    rank = np.searchsorted(np.sort(time), time)  # events with one timestamp share a rank
    ties = np.searchsorted(np.sort(time), time, "right") - rank
    order = np.lexsort((time, groups))
    pauses = np.diff(time[order])
    between = np.diff(rank[order]) - ties[order][:-1]
    usual = np.median(pauses[pauses > 0]) if (pauses > 0).any() else 0.0
    away = (between > _EVENTS_BETWEEN_VISITS) & np.isfinite(pauses)
    new = (np.diff(groups[order]) != 0) | away | (pauses > max(_LONGEST_PAUSE_S, 100 * usual))
    visits = np.empty(len(time), int)
    visits[order] = np.append(0, np.cumsum(new))
    return visits


def _numbers(table: pd.DataFrame, name: str) -> np.ndarray | None:
    if not pd.api.types.is_numeric_dtype(table.get(name)):
        return None
    values = table[name].to_numpy(float)
    return np.where(np.isfinite(values), values, np.nan)


def _codes(column: pd.Series) -> np.ndarray:
    return pd.factorize(column, use_na_sentinel=False)[0]


def _combined(keys: list[np.ndarray], rows: int) -> np.ndarray:
    groups = np.zeros(rows, np.int64)
    for key in keys:
        groups = pd.factorize(groups * (key.max() + 1) + key, sort=True)[0]
    return groups
