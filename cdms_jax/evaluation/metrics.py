"""A training's outcome as the numbers of metrics.json."""

from typing import Any

import numpy as np

from cdms_jax.errors import require
from cdms_jax.evaluation import splits
from cdms_jax.evaluation.dataset import Dataset
from cdms_jax.evaluation.training import Outcome
from cdms_jax.table.positions import TOLERANCE_MM


def metrics_of(dataset: Dataset, outcome: Outcome, *, simulated: bool = False) -> dict[str, Any]:
    """With several coordinates, an error is the distance between predicted and true position."""
    hidden = frozenset().union(*outcome.folds)
    errors = np.asarray(outcome.estimate.position) - dataset.y
    placed = np.isfinite(errors).all(axis=1)
    held = splits.at(dataset, hidden) & placed
    pulls = np.abs(errors / np.maximum(np.asarray(outcome.estimate.spread), 1e-300))[held]
    rmse_by_part = {
        part: np.sqrt(squares / np.where(counts > 0, counts, np.nan))
        for part, (squares, counts) in outcome.by_position.items()
        if part != "held_out"
    }
    by_position = []
    for number, position in enumerate(dataset.positions):
        events = dataset.events[number]
        own = errors[events[placed[events]]]
        require(len(own), f"the model gives no position for any event at {splits.label(position)} mm.")
        fold = next((one for one in outcome.folds if number in one), None)
        by_position.append(
            {
                "position_mm": position,
                "events": len(own),
                "held_out": fold is not None,
                "extrapolation": fold is not None
                and _is_outside(position, np.delete(dataset.positions, list(fold), axis=0)),
                "bias_mm": own.mean(axis=0),
                "spread_mm": own.std(axis=0),
                "rmse_mm": np.sqrt((own**2).sum(axis=1).mean()),
                **{f"{part}_rmse_mm": values[number] for part, values in rmse_by_part.items()},
                "inner_bias_mm": outcome.inner_bias[number],
            }
        )
    return as_json(
        {
            "rmse_mm": {part: values if hidden or part != "held_out" else [] for part, values in outcome.rmse.items()},
            "inner_rmse_mm": outcome.inner_rmse,
            "seed_average_held_out_rmse_mm": np.sqrt((errors[held] ** 2).sum(axis=1).mean()) if hidden else None,
            "held_out_within_sigma": {str(width): (pulls <= width).mean() if hidden else None for width in (1, 2)},
            "targets": dataset.targets,
            "positions": by_position,
            "model_saw_mm": dataset.positions[sorted(outcome.seen)],
            "events": len(dataset.x),
            "rows_left_out": dataset.left_out,
            "events_not_placed": np.count_nonzero(~placed),
            "diverged_seeds": outcome.diverged,
            "simulated": simulated,
        }
    )


def as_json(value: Any) -> Any:
    """Plain types, with None for whatever is not finite."""
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [as_json(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not np.isfinite(value) else value


def median(values: list[float | None]) -> float:
    """Over the seeds that have a value."""
    finite = [value for value in values if value is not None]
    return float(np.median(finite)) if finite else np.nan


def _is_outside(position: np.ndarray, others: np.ndarray) -> bool:
    """Whether a position lies outside the others' convex hull."""
    if len(position) == 1:
        return not others.min() <= position[0] <= others.max()
    from scipy.optimize import nnls

    return (
        nnls(np.vstack([(others - position).T, np.full(len(others), 1e3)]), np.append(0 * position, 1e3))[1]
        > TOLERANCE_MM
    )
