"""The quantities that the cuts look at, and a saved selection applied to events of unknown position."""

from typing import Any

import numpy as np
import pandas as pd

from cdms_jax.features import column, feature_names
from cdms_jax.selection.gain import Gains
from cdms_jax.table import derived


def summed(table: pd.DataFrame, channels: tuple[str, ...], quantity: str) -> np.ndarray | None:
    names = [column(channel, quantity) for channel in channels]
    return table[names].to_numpy().sum(axis=1) if set(names) <= set(table) else None


def quantities(table: pd.DataFrame, channels: tuple[str, ...], reference: str) -> dict[str, np.ndarray]:
    """For each cut that needs no position and whose columns are there, its values (event, quantity)."""
    total, integral = summed(table, channels, "amp"), summed(table, channels, "integral")
    names = feature_names("reduced", channels, reference)
    found = {}
    if total is not None and integral is not None:
        with np.errstate(divide="ignore", invalid="ignore"):
            found["integral"] = (integral / total)[:, None]
    if len(derived.available(table, names, reference)) == len(names):
        found["timing"] = derived.matrix(table, names, reference)
    return found | ({} if total is None else {"energy": total[:, None]})


def corrected(table: pd.DataFrame, channels: tuple[str, ...], gains: np.ndarray) -> pd.DataFrame:
    """Amplitudes over the gains (event, channel), which are kept as columns. Any earlier correction is undone."""
    changes: dict[str, Any] = {}
    for channel, gain in zip(channels, gains.T, strict=True):
        earlier = table.get(column(channel, "gain"), 1.0)
        for name in (column(channel, "amp"), column(channel, "integral")):
            changes |= {name: table[name] * earlier / gain} if name in table else {}
        changes[column(channel, "gain")] = gain
    return table.assign(**changes)


def with_gains(table: pd.DataFrame, selection: dict[str, Any]) -> pd.DataFrame:
    channels = tuple(selection["channels"])
    if (
        not selection.get("gains")
        or column(channels[0], "gain") in table
        or not pd.api.types.is_numeric_dtype(table.get("time"))
    ):
        return table
    return corrected(table, channels, Gains(*map(np.array, selection["gains"])).at(table["time"].to_numpy(float)))


def failures(table: pd.DataFrame, selection: dict[str, Any]) -> dict[str, np.ndarray]:
    """The rows outside what any source position allowed."""
    found = quantities(table, tuple(selection["channels"]), selection["reference"])
    bounds = {name: np.array(pair) for name, pair in selection["bounds"].items() if name in found}
    return {name: ((found[name] < low) | (found[name] > high)).any(axis=1) for name, (low, high) in bounds.items()}
