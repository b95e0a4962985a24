"""Values so far from the rest of their position's that no pulse gave them. One would swamp a fit, and its RMSE."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from cdms_jax.models.blend.runs import FEWEST_EVENTS_TO_JUDGE, SPREAD_QUANTILES, WILD
from cdms_jax.models.data import events_by_run

_SAMPLED = 512  # events at each position


def corrupt_events(
    columns: Sequence[Float[np.ndarray, " row"]], rows: Int[np.ndarray, " event"], runs: Int[np.ndarray, " event"]
) -> Bool[np.ndarray, " event"]:
    """Each position is judged by its own events alone. The columns may hold NaN."""
    samples = [rows[events[:: 1 + len(events) // _SAMPLED]] for events in events_by_run(runs)]
    bounds = np.array([_bounds(np.array([column[sample] for column in columns])) for sample in samples])
    corrupt = np.zeros(len(rows), bool)
    for column, (least, most) in zip(columns, bounds.T, strict=True):
        if np.fmin.reduce(column) < least.max() or np.fmax.reduce(column) > most.min():  # which spares most a search
            corrupt |= (column[rows] < least[runs]) | (column[rows] > most[runs])
    return corrupt


def _bounds(values: Float[np.ndarray, "column event"]) -> Float[np.ndarray, "2 column"]:
    """None for a column with too few values, or without a width."""
    ordered = np.sort(np.where(np.isfinite(values), values, np.nan), axis=1)
    counts = np.isfinite(values).sum(axis=1)
    places = np.outer(counts - 1, SPREAD_QUANTILES).round().astype(int)
    low, middle, high = np.take_along_axis(ordered, places, axis=1).T
    judged = (counts >= FEWEST_EVENTS_TO_JUDGE) & (high > low)
    reach = WILD * (high - low)
    return np.array([np.where(judged, middle - reach, -np.inf), np.where(judged, middle + reach, np.inf)])
