"""Leaving channels out of a table."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from cdms_jax import features
from cdms_jax.errors import listed, require
from cdms_jax.table.marks import Marks


def require_channels(table: pd.DataFrame, channels: Collection[str]) -> None:
    """Those that are to be left out must be there, and not be all."""
    present = features.channels_of(table.columns)
    unknown = [name for name in channels if name not in present]
    require(not unknown, f"has no channel {listed(unknown)} to leave out. It has {listed(present, 16) or 'none'}.")
    require(not channels or set(present) - set(channels), "would have no channel left.")


def without_channels(table: pd.DataFrame, channels: Collection[str]) -> pd.DataFrame:
    """The table without these channels' columns, and without the flags that only they caused."""
    if not channels:
        return table
    table = table.drop(columns=[name for name in table if (parsed := features.parse(name)) and parsed[0] in channels])
    return without_flags_of(table, channels)


def without_flags_of(table: pd.DataFrame, channels: Collection[str]) -> pd.DataFrame:
    if not channels or "flags" not in table:
        return table
    marks = Marks.of(table)
    return table.assign(flags=np.array([_without(text, channels) for text in marks.texts], object)[marks.given])


def _without(flags: str, channels: Collection[str]) -> str:
    kept = []
    for mark in flags.split("|"):
        reason, colon, named = mark.partition(":")
        others = [name for name in named.split("+") if name not in channels]
        if others:
            kept.append(reason + colon + "+".join(others))
    return "|".join(kept)
