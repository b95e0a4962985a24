"""All that prediction needs: the seeds' weights, the error bars' scale, and what training data looked like."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from cdms_jax import features, runtime
from cdms_jax.flags import Flag
from cdms_jax.models.applying import each_seed, pooled
from cdms_jax.models.base import Estimate, Model, Params
from cdms_jax.table import derived
from cdms_jax.table.intake import Intake
from cdms_jax.table.marks import Marks
from cdms_jax.table.record import Record, stamp_columns

_NOVELTY_EVENTS = 20_000
_NOVELTY_MARGIN = 3.0  # in squared distance, beyond nearly all training events


class Novelty(NamedTuple):
    """Mahalanobis distance from the training events, scaled so that 1 is the limit."""

    mean: Any
    whitening: Any


def fit_novelty(x: Float[np.ndarray, "event feature"], events: np.ndarray) -> Novelty:
    x = x[events[:: 1 + len(events) // _NOVELTY_EVENTS]]
    mean, scale = x.mean(axis=0), np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), np.inf)
    z = (x - mean) / scale
    variances, axes = np.linalg.eigh(z.T @ z / len(z))
    # With few events for the features, new events fall far along axes that only seem narrow.
    whitening = axes / np.sqrt(np.maximum(variances, 0) + 1e-4 + (x.shape[1] / len(x)) ** 2)
    limit = _NOVELTY_MARGIN * np.quantile(((z @ whitening) ** 2).sum(axis=1), 0.995) + 1e-12
    return Novelty(mean, whitening / scale[:, None] / np.sqrt(limit))


@dataclass(frozen=True, eq=False)
class Predictor:
    model: Model
    names: tuple[str, ...]
    reference: str | None
    targets: tuple[str, ...]
    params: Params  # with a leading seed axis
    sigma_scale: Float[np.ndarray, " target"]
    novelty: Novelty
    record: Record  # of the training table

    def estimate(self, x: Float[np.ndarray, "event feature"]) -> tuple[Estimate, np.ndarray]:
        """The seeds' mean, whose spread is σ, and whether each event is unlike the training data."""
        kernel = prediction_kernel(self.model.for_prediction())
        estimate, distance = runtime.over_rows(kernel, (self.params, self.novelty), x)
        return estimate._replace(spread=estimate.spread * self.sigma_scale), ~(distance <= 1)

    def predict(self, intake: Intake) -> pd.DataFrame:
        """One row for each of a table's rows. A row that cannot be used gets NaN and a flag."""
        columns = derived.columns(intake.table, self.names, self.reference)
        marks = intake.marks
        marks.add_if_clean(derived.any_missing(columns), Flag.MISSING_VALUE)
        usable = marks.clean
        estimate, unusual = self.estimate(derived.stacked(columns))
        marks.add(unusual & usable, Flag.UNLIKE_TRAINING)
        return prediction_table(intake.table, self.targets, estimate, usable, marks)


def prediction_table(
    table: pd.DataFrame,
    targets: tuple[str, ...],
    estimate: Estimate,
    usable: np.ndarray,
    marks: Marks,
) -> pd.DataFrame:
    position, sigma = np.asarray(estimate.position), np.asarray(estimate.spread)
    finite = np.isfinite(position + sigma).all(axis=1)
    marks.add(usable & ~finite, Flag.UNLIKE_TRAINING)
    position, sigma = (np.where((usable & finite)[:, None], part, np.nan) for part in (position, sigma))
    results: dict[str, np.ndarray] = {}
    for index, name in enumerate(targets):
        results |= {f"{name}_pred": position[:, index], f"{name}_sigma": sigma[:, index]}
    if targets[:2] == ("x", "y"):
        radius = np.hypot(*position[:, :2].T)
        results |= {
            "radius_pred": radius,
            "radius_sigma": np.hypot(*(position * sigma)[:, :2].T) / np.maximum(radius, 1e-12),
        }
    kept = [
        name for name in table if not features.parse(name) and name not in (*results, "flags", *stamp_columns(table))
    ]
    result = table[kept].assign(**results, flags=marks.text())
    result.attrs = {}  # the record is that of the features
    return result


@functools.cache
def prediction_kernel(model: Model) -> Callable[[Any, Any], Any]:
    def predict(shared: tuple[Params, Novelty], x: Array) -> tuple[Estimate, Array]:
        params, novelty = shared
        whitened = runtime.matmul((x - novelty.mean[None]).astype("float32"), novelty.whitening.astype("float32"))
        return pooled(each_seed(model, params, x)), (whitened**2).sum(axis=1)

    return runtime.compile_sharded(predict)
