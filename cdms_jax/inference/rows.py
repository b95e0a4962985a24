"""The rows of a table of predictions."""

import numpy as np
import pandas as pd
from jaxtyping import Bool

from cdms_jax import features
from cdms_jax.inference.region import Region
from cdms_jax.models.base import Estimate
from cdms_jax.table.marks import Marks
from cdms_jax.table.record import stamp_columns


def is_placed(estimate: Estimate) -> Bool[np.ndarray, " event"]:
    return np.isfinite(np.add(estimate.position, np.asarray(estimate.spread))).all(axis=1)


def prediction_rows(
    table: pd.DataFrame,
    targets: tuple[str, ...],
    estimate: Estimate,
    placed: Bool[np.ndarray, " event"],
    marks: Marks,
    region: Region | None,
) -> pd.DataFrame:
    """The table's own columns, but for those of its pulses, and the results. Rows that are not placed get NaN."""
    results = _result_columns(targets, estimate, region.slant if region else 0.0)
    results = {name: np.where(placed, values, np.nan) for name, values in results.items()}
    replaced = (*results, "flags", *stamp_columns(table))
    kept = [name for name in table if not features.parse(name) and name not in replaced]
    rows = table[kept].assign(**results, flags=marks.text())
    rows.attrs = {}  # the record is that of the features
    return rows


def _result_columns(targets: tuple[str, ...], estimate: Estimate, correlation: float) -> dict[str, np.ndarray]:
    position = np.asarray(estimate.position)
    sigma = np.asarray(estimate.spread)
    results = {}
    for index, name in enumerate(targets):
        results[f"{name}_pred"] = position[:, index]
        results[f"{name}_sigma"] = sigma[:, index]
    if {"x", "y"} <= set(targets):
        plane = [targets.index(name) for name in "xy"]
        results["radius_pred"] = np.linalg.norm(position[:, plane], axis=1)
        of_x, of_y = (position * sigma)[:, plane].T / (results["radius_pred"] + 1e-12)
        results["radius_sigma"] = np.sqrt(of_x**2 + of_y**2 + 2 * np.maximum(correlation * of_x * of_y, 0))
    if estimate.energy is not None:
        results["energy_pred"] = np.asarray(estimate.energy)
        results["energy_sigma"] = np.asarray(estimate.energy_spread)
    if estimate.misfit is not None:
        results["misfit"] = np.asarray(estimate.misfit)
    return results
