"""A few of a scan's events, by which it is known again when its times could be those of any other."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from cdms_jax.features import column
from cdms_jax.selection.cuts import of_channels
from cdms_jax.table.counters import numbers

_EVENTS = 64
_ROUNDING = 1e-5  # of an amplitude that is measured again, or saved as text
_ROUNDING_S = 1e-3


class Witnesses(NamedTuple):
    time: Float[np.ndarray, " event"]
    first: Float[np.ndarray, " event"]  # the measured amplitude of the first channel
    total: Float[np.ndarray, " event"]  # and of all

    @classmethod
    def of(cls, table: pd.DataFrame, channels: tuple[str, ...]) -> Witnesses:
        events = _events(table, channels)
        return cls(*events[:: 1 + len(events) // _EVENTS].T)

    def disown(self, table: pd.DataFrame, channels: tuple[str, ...]) -> bool:
        """Whether the table covers some of their times, and yet holds none of them."""
        events = _events(table, channels)
        if not len(events) or not ((self.time >= events[:, 0].min()) & (self.time <= events[:, 0].max())).any():
            return False
        for time, *amplitudes in zip(*self, strict=True):
            at_that_time = events[np.abs(events[:, 0] - time) <= _ROUNDING_S, 1:]
            if np.isclose(at_that_time, amplitudes, rtol=_ROUNDING, atol=0).all(axis=1).any():
                return False
        return True


def _events(table: pd.DataFrame, channels: tuple[str, ...]) -> Float[np.ndarray, "event 3"]:
    """The fields of `Witnesses`, for each row that has them."""
    time = numbers(table, "time")
    amplitudes = of_channels(table, channels, "amp")
    if time is None or amplitudes is None:
        return np.empty((0, 3))
    if column(channels[0], "gain") in table:
        amplitudes = amplitudes * of_channels(table, channels, "gain")
    events = np.column_stack([time, amplitudes[:, 0], amplitudes.sum(axis=1)])
    return events[np.isfinite(events).all(axis=1)]
