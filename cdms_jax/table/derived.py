"""Feature values from a table's columns. The reduced features derive from the crossings here alone."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float

from cdms_jax import features
from cdms_jax.errors import CdmsError, listed, suggestion
from cdms_jax.features import CROSSINGS, REDUCED, TIME_ZERO, column
from cdms_jax.io.tables.read import numbers_in


class MissingColumnsError(CdmsError):
    """A table cannot give the features asked for."""


def live_channels(table: pd.DataFrame) -> tuple[str, ...]:
    """The channels with any time in the table. A lone amplitude, such as a total, makes no channel."""
    found = features.channels_of(name for name in table if features.is_time(name) and table[name].notna().any())
    return found or features.channels_of(name for name in table if features.parse(name) and table[name].notna().any())


def values_of(table: pd.DataFrame, name: str, reference: str | None) -> np.ndarray | None:
    """A column, with times counted from the reference channel's r20, or None if the table cannot give it."""
    channel, quantity = features.parse(name) or ("", "")

    def start_of(one: str) -> np.ndarray | None:
        return next(
            (table[key].to_numpy() for key in (column(one, TIME_ZERO), column(one, "start")) if key in table), None
        )

    if quantity in (*CROSSINGS, "start"):
        own = (
            start_of(channel) if quantity in (TIME_ZERO, "start") else table[name].to_numpy() if name in table else None
        )
        zero = start_of(reference) if reference else None
        if own is None:
            return np.zeros(len(table)) if name == column(reference or "", TIME_ZERO) else None
        with np.errstate(invalid="ignore"):
            return own if zero is None else own - zero
    if name in table:
        return table[name].to_numpy() if table[name].dtype == np.float64 else numbers_in(table[name])
    if quantity in REDUCED:
        later, earlier = (values_of(table, column(channel, str(part)), reference) for part in REDUCED[quantity])
        with np.errstate(invalid="ignore"):
            return None if later is None or earlier is None else later - earlier
    return None


def available(table: pd.DataFrame, names: Sequence[str], reference: str | None) -> list[str]:
    head = table.iloc[:0]
    return [name for name in names if name in head or values_of(head, name, reference) is not None]


def matrix(table: pd.DataFrame, names: Sequence[str], reference: str | None) -> Float[np.ndarray, "event feature"]:
    result, absent = np.empty((len(names), len(table))), []
    for row, name in enumerate(names):
        if (values := values_of(table, name, reference)) is None:
            absent.append(name)
        else:
            result[row] = values
    if absent:
        channels = [one for one in features.channels_of(absent) if one not in features.channels_of(table.columns)]
        what = f"channel {listed(channels)} ({listed(absent, 3)})" if channels else f"column {listed(absent)}"
        hint = f" {suggestion(absent[0], map(str, table.columns))}" if len(absent) == 1 else ""
        raise MissingColumnsError(f"lacks the {what}.{hint}")
    return result.T
