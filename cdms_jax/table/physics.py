"""Checks that a table's numbers can be what their names say. Its times count from the reference channel's r20."""

import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd
from jaxtyping import Bool

from cdms_jax import features
from cdms_jax.errors import blame, require
from cdms_jax.features import CROSSINGS, TIME_ZERO, column

_SHORTEST_S = 1e-8  # a phonon pulse's largest time lies above this,
_LONGEST_S = 0.1  # and below this
_ROUNDING_S = 2e-7
_SHARE_TO_REFUSE = 0.2
_SAMPLE_ROWS = 2000
_FEWEST_ROWS_OF_A_PLACEHOLDER = 20
_MOST_FILES = 200
_TIMES_TO_TELL_EVENTS = (6, 16)  # the fewest and the most


def out_of_order(table: pd.DataFrame, placeholders: set[str]) -> Bool[np.ndarray, " row"]:
    result = np.zeros(len(table), bool)
    for _, broken in _violations(table, placeholders):
        result |= broken
    return result


def impossible_times(table: pd.DataFrame) -> Bool[np.ndarray, " row"]:
    """Rows with a time that no pulse has, as when some were pasted in from a file in µs."""
    result = np.zeros(len(table), bool)
    for name in filter(features.is_time, table):
        result |= _exceeds(np.abs(table[name].to_numpy()), _LONGEST_S)
    return result


def repeated(table: pd.DataFrame, among: Bool[np.ndarray, " row"]) -> tuple[np.ndarray, np.ndarray]:
    """The rows whose times are those of an earlier row, and those earlier rows."""
    fewest, most = _TIMES_TO_TELL_EVENTS
    names = sorted(filter(features.is_time, table))
    if len(names) < fewest:
        return np.empty(0, int), np.empty(0, int)
    keys = np.zeros(len(table), np.uint64)
    measured = np.zeros(len(table), np.uint8)
    for name in names[:: 1 + len(names) // most]:
        with np.errstate(over="ignore"):
            values = table[name].to_numpy(np.float32)  # so that a copy saved as text is still a copy
        keys = keys * np.uint64(0x9E3779B97F4A7C15) + values.view(np.uint32)
        measured += np.isfinite(values) & (values != 0)
    rows = np.flatnonzero(among & (measured >= fewest - 1))
    _, first, kind = np.unique(keys[rows], return_index=True, return_inverse=True)
    earlier = rows[first[kind]]
    return rows[earlier != rows], earlier[earlier != rows]


def placeholders_in(table: pd.DataFrame, reference: str | None) -> set[str]:
    """Time columns that are constant, and so say nothing about order."""
    head = table.iloc[:: 1 + len(table) // _SAMPLE_ROWS]
    if len(head) <= _FEWEST_ROWS_OF_A_PLACEHOLDER:
        return set()
    times = {name: head[name].to_numpy() for name in filter(features.is_time, head)}
    return {name for name, values in times.items() if (values == values[0]).all()} - {
        column(reference or "", TIME_ZERO)
    }


def require_physical(table: pd.DataFrame, placeholders: set[str]) -> None:
    """Refuse a table whose names or unit of time are wrong. Each of the files joined in it must pass."""
    files = table.groupby(table["file"], sort=False).indices if "file" in table else {}
    if not 1 < len(files) <= _MOST_FILES:
        _require_physical(table.iloc[:: 1 + len(table) // _SAMPLE_ROWS], placeholders)
        return
    for name, rows in files.items():
        with blame(name):
            _require_physical(table.iloc[rows[:: 1 + len(rows) // _SAMPLE_ROWS]], placeholders)


def _require_physical(sample: pd.DataFrame, placeholders: set[str]) -> None:
    _require_order(sample, placeholders)
    _require_seconds(sample)


def _require_order(sample: pd.DataFrame, placeholders: set[str]) -> None:
    violations = dict(_violations(sample, placeholders))
    if not violations:
        return
    share = np.any(list(violations.values()), axis=0).mean()
    worst = max(violations, key=lambda fault: violations[fault].sum())
    require(
        share <= _SHARE_TO_REFUSE,
        f"its crossings are out of order in {share:.0%} of the rows: {worst}, for one. "
        "The columns stand under the wrong names; check the header.",
    )


def _require_seconds(sample: pd.DataFrame) -> None:
    sizes = np.abs(sample[list(filter(features.is_time, sample))].to_numpy(float))
    largest = np.where(np.isfinite(sizes), sizes, 0).max(axis=1, initial=0)
    if not largest.any():
        return
    size = np.quantile(largest[largest > 0], 1 - _SHARE_TO_REFUSE)
    require(
        _SHORTEST_S < size < _LONGEST_S,
        f"its pulse times reach {size:.3g}, which cannot be seconds. Declare the file's unit with "
        "table.time_unit=us (or s, ms, ns); in Python, read_table(path, time_unit='us').",
    )


def _violations(table: pd.DataFrame, placeholders: set[str]) -> Iterator[tuple[str, np.ndarray]]:
    times = {name: table[name].to_numpy() for name in filter(features.is_time, table) if name not in placeholders}
    for channel in features.channels_of(times):
        crossings = [name for crossing in CROSSINGS if (name := column(channel, crossing)) in times]
        for early, late in itertools.pairwise(crossings):
            yield f"{late} comes before {early}", _is_later(times[early], times[late])
        rise, fall, width = (column(channel, part) for part in ("rise", "fall", "width"))
        for span in times.keys() & {rise, fall, width}:
            yield f"{span} is negative", _is_later(np.zeros(1), times[span])
        if rise in times and fall in times:
            yield f"channel {channel} falls faster than it rises", _is_later(times[rise], times[fall])


def _is_later(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return _exceeds(one - other, _ROUNDING_S)


def _exceeds(values: np.ndarray, limit: float) -> np.ndarray:
    """An infinity is a missing value, and no wrong one."""
    return (values > limit) & (values < np.inf)
