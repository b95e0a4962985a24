"""Each channel's gain over time, and amplitudes divided by it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from cdms_jax import features
from cdms_jax.features import column
from cdms_jax.selection.columns import with_columns

_SCALED = ("amp", "integral")  # the multi-template amplitudes too


class GainCurve(NamedTuple):
    """Over one run, or over a whole scan where the drift was followed from run to run. Its mean is about 1."""

    time: Float[np.ndarray, " point"]
    gain: Float[np.ndarray, "channel point"]
    error: Float[np.ndarray, "channel point"]

    @classmethod
    def from_stored(cls, stored: list[Any]) -> GainCurve:
        return cls(*(np.array(part, float) for part in stored))

    def to_stored(self) -> list[Any]:
        return [part.tolist() for part in self]

    def covers(self, time: Float[np.ndarray, " event"]) -> np.ndarray:
        return (time >= self.time[0]) & (time <= self.time[-1])

    def at(self, time: Float[np.ndarray, " event"]) -> Float[np.ndarray, "event channel"]:
        """Outside the times that were fitted, nothing is known, and the gain is 1."""
        gains = np.stack([np.interp(time, self.time, row) for row in self.gain], axis=1)
        return np.where(self.covers(time)[:, None], gains, 1.0)


def corrected(table: pd.DataFrame, channels: tuple[str, ...], gains: Float[np.ndarray, "row channel"]) -> pd.DataFrame:
    """Amplitudes over the gains, which are kept as columns. Any earlier correction is undone."""
    own = dict(zip(channels, gains.T, strict=True))
    further = {channel: gain / _earlier_gain(table, channel) for channel, gain in own.items()}
    return with_columns(divided(table, further), {column(channel, "gain"): gain for channel, gain in own.items()})


def divided(table: pd.DataFrame, gains: Mapping[str, Float[np.ndarray, " row"]]) -> pd.DataFrame:
    """With these channels' amplitudes over their gains."""
    changes = {}
    for name in table:
        channel, quantity = features.parse(name) or ("", "")
        if channel in gains and quantity.startswith(_SCALED):
            changes[name] = table[name].to_numpy() / gains[channel]
    return with_columns(table, changes)


def _earlier_gain(table: pd.DataFrame, channel: str) -> np.ndarray | float:
    name = column(channel, "gain")
    return table[name].fillna(1.0).to_numpy() if name in table else 1.0
