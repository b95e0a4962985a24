"""Feature values from a table's columns. The reduced features derive from the crossings here alone."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from cdms_jax import features
from cdms_jax.errors import CdmsError, listed, suggestion
from cdms_jax.features import CROSSINGS, REDUCED, TIME_ZERO, column
from cdms_jax.io.buffers import empty_aligned
from cdms_jax.io.tables.read import numbers_in
from cdms_jax.threads import for_each

_FROM_TIME_ZERO = (*CROSSINGS, "start")
_ROWS_A_BLOCK = 2048  # so that turning columns into rows stays in the cache
_ROWS_A_THREAD = 16 * _ROWS_A_BLOCK


class MissingColumnsError(CdmsError):
    """A table cannot give the features asked for."""


def live_channels(table: pd.DataFrame) -> tuple[str, ...]:
    """The channels with any time in the table. A lone amplitude, such as a total, makes no channel."""
    in_first_row = table.iloc[:1].notna().to_numpy().any(axis=0)  # which spares most columns a search
    names = [(name, seen) for name, seen in zip(table, in_first_row, strict=True) if features.parse(name)]
    filled = [name for name, seen in names if seen or table[name].first_valid_index() is not None]
    return features.channels_of(filter(features.is_time, filled)) or features.channels_of(filled)


def from_reference(table: pd.DataFrame, reference: str | None) -> pd.DataFrame:
    """The table with its times counted from the reference channel's r20. The original is not changed."""
    zero = _start_of(table, reference) if reference else None
    if zero is None or not zero.any():
        return table
    names = [name for name in table if (parsed := features.parse(name)) and parsed[1] in _FROM_TIME_ZERO]
    with np.errstate(invalid="ignore"):
        return table.assign(**{name: table[name].to_numpy() - zero for name in names})


def values_of(table: pd.DataFrame, name: str, reference: str | None) -> np.ndarray | None:
    """A column of a table that `from_reference` gave, or None if the table cannot give it."""
    if name in table:
        return table[name].to_numpy() if table[name].dtype == np.float64 else numbers_in(table[name])
    channel, quantity = features.parse(name) or ("", "")
    if quantity in (TIME_ZERO, "start"):
        start = _start_of(table, channel)
        return np.zeros(len(table)) if start is None and channel == reference else start
    if quantity not in REDUCED:
        return None
    later, earlier = (values_of(table, column(channel, str(part)), reference) for part in REDUCED[quantity])
    with np.errstate(invalid="ignore"):
        return None if later is None or earlier is None else later - earlier


def available(table: pd.DataFrame, names: Sequence[str], reference: str | None) -> list[str]:
    head = table.iloc[:0]
    return [name for name in names if name in head or values_of(head, name, reference) is not None]


def columns(table: pd.DataFrame, names: Sequence[str], reference: str | None) -> list[np.ndarray]:
    """These columns of a table that `from_reference` gave."""
    found = {name: values for name in names if (values := values_of(table, name, reference)) is not None}
    if absent := [name for name in names if name not in found]:
        channels = [one for one in features.channels_of(absent) if one not in features.channels_of(table.columns)]
        what = f"channel {listed(channels)} ({listed(absent, 3)})" if channels else f"column {listed(absent)}"
        hint = f" {suggestion(absent[0], map(str, table.columns))}" if len(absent) == 1 else ""
        raise MissingColumnsError(f"lacks the {what}.{hint}")
    return [found[name] for name in names]


def any_missing(values: Sequence[np.ndarray]) -> Bool[np.ndarray, " row"]:
    finite = np.ones(len(values[0]), bool)
    for one in values:
        finite &= np.isfinite(one)
    return ~finite


def stacked(
    values: Sequence[np.ndarray], rows: np.ndarray | None = None, dtype: type = np.float64
) -> Float[np.ndarray, "event feature"]:
    """Columns side by side, for all rows or those with these rising numbers."""
    count = len(values[0]) if rows is None else len(rows)
    result = empty_aligned((count, len(values)), dtype)

    def fill(first: int) -> None:
        for start in range(first, min(first + _ROWS_A_THREAD, count), _ROWS_A_BLOCK):
            block = slice(start, start + _ROWS_A_BLOCK)
            chosen = block if rows is None else _as_slice(rows[block])
            result[block] = np.array([one[chosen] for one in values], dtype).T

    for_each(fill, range(0, count, _ROWS_A_THREAD), values=result.size)
    return result


def _as_slice(rows: np.ndarray) -> np.ndarray | slice:
    """Rising numbers without a gap are far quicker to take as a slice."""
    return slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] == len(rows) - 1 else rows


def matrix(table: pd.DataFrame, names: Sequence[str], reference: str | None) -> Float[np.ndarray, "event feature"]:
    """These features of any tidy table."""
    return stacked(columns(from_reference(table, reference), names, reference))


def _start_of(table: pd.DataFrame, channel: str) -> np.ndarray | None:
    names = (column(channel, TIME_ZERO), column(channel, "start"))
    return next((table[name].to_numpy() for name in names if name in table), None)
