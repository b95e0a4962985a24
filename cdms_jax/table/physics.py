"""Checks that a table's numbers can be what their names say."""

import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd
from jaxtyping import Bool

from cdms_jax import features
from cdms_jax.errors import blame, require
from cdms_jax.features import CROSSINGS, TIME_ZERO, column
from cdms_jax.table.derived import matrix, values_of

_LONGEST_S, _SHORTEST_S = 0.1, 1e-8  # between which a phonon pulse's largest time lies
_ROUNDING_S = 2e-7
_SHARE_TO_REFUSE = 0.2
_SAMPLE_ROWS = 2000
_MOST_FILES = 200


def impossible_rows(table: pd.DataFrame, reference: str | None) -> Bool[np.ndarray, " event"]:
    """Rows whose crossings are out of order."""
    result = np.zeros(len(table), bool)
    for _, broken in _violations(table, reference):
        result |= broken
    return result


def overlong_rows(table: pd.DataFrame, reference: str | None) -> Bool[np.ndarray, " event"]:
    """Rows with a time that no pulse has, as when some were pasted in from a file in µs."""
    result = np.zeros(len(table), bool)
    for name in table:
        if features.is_time(name) and (values := values_of(table, name, reference)) is not None:
            result |= (values > _LONGEST_S) | (values < -_LONGEST_S)
    return result


def require_physical(table: pd.DataFrame, reference: str | None) -> None:
    """Refuse a table whose names or unit of time are wrong. Each of the files joined in it must pass."""
    files = table.groupby("file", sort=False).indices if "file" in table else {}
    if not 1 < len(files) <= _MOST_FILES:
        return _require_physical(table.iloc[:: 1 + len(table) // _SAMPLE_ROWS], reference)
    for name, rows in files.items():
        with blame(name):
            _require_physical(table.iloc[rows[:: 1 + len(rows) // _SAMPLE_ROWS]], reference)
    return None


def _require_physical(table: pd.DataFrame, reference: str | None) -> None:
    violations = list(_violations(table, reference))
    if violations:
        share, (worst, _) = (
            np.any([rows for _, rows in violations], axis=0).mean(),
            max(violations, key=lambda one: one[1].sum()),
        )
        require(
            share <= _SHARE_TO_REFUSE,
            f"its crossings are out of order in {share:.0%} of the rows: {worst}, for one. "
            "The columns stand under the wrong names; check the header.",
        )
    names = [name for name in table if features.is_time(name)]
    sizes = np.abs(matrix(table, names, reference).T)
    largest = np.where(np.isfinite(sizes), sizes, 0).max(axis=0, initial=0)
    if not largest.any():
        return
    size = np.quantile(largest[largest > 0], 1 - _SHARE_TO_REFUSE)
    require(
        _SHORTEST_S < size < _LONGEST_S,
        f"its pulse times reach {size:.3g}, which cannot be seconds. Declare the file's unit with "
        "table.time_unit=us (or s, ms, ns); in Python, read_table(path, time_unit='us').",
    )


def _violations(table: pd.DataFrame, reference: str | None) -> Iterator[tuple[str, np.ndarray]]:
    def informative(name: str) -> np.ndarray | None:
        """A constant column is a placeholder, and says nothing about order."""
        raw = table[name].to_numpy()[:_SAMPLE_ROWS] if name in table else np.empty(0)
        placeholder = len(raw) > 20 and (raw == raw[0]).all() and name != column(reference or "", TIME_ZERO)
        return None if placeholder else values_of(table, name, reference)

    for channel in features.channels_of(table.columns):
        times = ((name, informative(name)) for name in (column(channel, crossing) for crossing in CROSSINGS))
        for (early, first), (late, second) in itertools.pairwise((name, one) for name, one in times if one is not None):
            yield f"{late} comes before {early}", second < first - _ROUNDING_S
        spans = {
            name: informative(name) for part in ("rise", "fall", "width") if (name := column(channel, part)) in table
        }
        yield from ((f"{name} is negative", span < -_ROUNDING_S) for name, span in spans.items() if span is not None)
        rise, fall = (spans.get(column(channel, part)) for part in ("rise", "fall"))
        if rise is not None and fall is not None:
            yield f"channel {channel} falls faster than it rises", fall < rise
