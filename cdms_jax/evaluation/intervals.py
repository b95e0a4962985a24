"""How well an RMSE, or a difference of two, is known from a scan's few positions.

A position's events share its run's bias, so the positions and not the events are the sample. They are resampled
by the jackknife. That alone trusts a scan that happens to lack a bad run: at 13 positions its 95 % intervals
cover about 85 % of the time. So an interval is widened to what so many Gaussian biases can tell, a χ² bound.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from cdms_jax.evaluation.metrics import as_json, median
from cdms_jax.table.positions import TOLERANCE_MM

LEVEL = 0.95
_SMALLEST_SQUARE = 1e-300  # keeps the logarithm of an exact fit finite


class Interval(NamedTuple):
    """The bounds are NaN where one position is all there is."""

    value: float
    low: float = np.nan
    high: float = np.nan


@dataclass(frozen=True, eq=False)
class PositionErrors:
    """A model's errors on one kind of events, at each position that has any."""

    positions: Float[np.ndarray, "position target"]
    events: Float[np.ndarray, " position"]
    mean_square: Float[np.ndarray, " position"]
    bias_square: Float[np.ndarray, " position"]  # the part of it that the position's events share

    @classmethod
    def of(cls, metrics: dict[str, Any], part: str) -> "PositionErrors | None":
        """`part` is train, validation, inner or held_out. The RMSE is that of the median seed, as reported."""
        prefix = "" if part == "held_out" else f"{part}_"
        rows = [
            row
            for row in metrics["positions"]
            if row.get(f"{prefix}rmse_mm") is not None and (row["held_out"] or part != "held_out")
        ]
        if not rows:
            return None
        errors = cls(
            positions=np.array([row["position_mm"] for row in rows], float),
            events=np.array([row["events"] for row in rows], float),
            mean_square=np.array([row[f"{prefix}rmse_mm"] for row in rows], float) ** 2,
            bias_square=np.array([np.square(row.get(f"{prefix}bias_mm", 0.0)).sum() for row in rows], float),
        )
        return errors.scaled_to(reported_rmse(metrics, part))

    @property
    def pooled(self) -> float:
        """The mean square over all events."""
        return float(np.average(self.mean_square, weights=self.events))

    def scaled_to(self, rmse: float) -> PositionErrors:
        factor = rmse**2 / max(self.pooled, _SMALLEST_SQUARE)
        return replace(self, mean_square=factor * self.mean_square, bias_square=factor * self.bias_square)

    def pairs_with(self, other: PositionErrors) -> bool:
        same_shape = self.positions.shape == other.positions.shape
        return same_shape and np.allclose(self.positions, other.positions, rtol=0, atol=TOLERANCE_MM)

    def without_each(self) -> Float[np.ndarray, " position"]:
        """The mean square over the other positions' events."""
        sums = self.events * self.mean_square
        return np.maximum((sums.sum() - sums) / (self.events.sum() - self.events), _SMALLEST_SQUARE)


def leaves_each_out(metrics: dict[str, Any]) -> bool:
    return all(position["held_out"] for position in metrics["positions"])


def reported_rmse(metrics: dict[str, Any], part: str) -> float:
    return median([metrics["inner_rmse_mm"]] if part == "inner" else metrics["rmse_mm"][part])


def with_intervals(metrics: dict[str, Any]) -> dict[str, Any]:
    bounds = {part: interval_of(metrics, part)[1:] for part in (*metrics["rmse_mm"], "inner")}
    return metrics | {"rmse_interval_mm": as_json(bounds)}


def interval_of(metrics: dict[str, Any], part: str) -> Interval:
    errors = PositionErrors.of(metrics, part)
    return rmse_interval(errors) if errors else Interval(reported_rmse(metrics, part))


def rmse_interval(errors: PositionErrors, level: float = LEVEL) -> Interval:
    square = errors.pooled
    if len(errors.events) < 2:
        return Interval(square**0.5)
    margin = _jackknife_margin(np.log(errors.without_each()), level)
    with np.errstate(over="ignore"):
        resampled = square * np.exp([-margin, margin])
    bias = min(np.average(errors.bias_square, weights=errors.events), square)
    bounds = [*resampled, *(square + bias * (_variance_factors(errors.events, level) - 1))]
    return Interval(square**0.5, float(min(bounds) ** 0.5), float(max(bounds) ** 0.5))


def difference_interval(errors: PositionErrors, baseline: PositionErrors, level: float = LEVEL) -> Interval:
    """The RMSE less the baseline's, at the same positions. What both get wrong at a position cancels."""
    difference = errors.pooled**0.5 - baseline.pooled**0.5
    if len(errors.events) < 2:
        return Interval(difference)
    margin = _jackknife_margin(errors.without_each() ** 0.5 - baseline.without_each() ** 0.5, level)
    # The worse model's excess may be all bias. This bound never reaches zero, and so decides no comparison.
    better = min(errors.pooled, baseline.pooled)
    excess = abs(errors.pooled - baseline.pooled) * _variance_factors(errors.events, level)
    bounds = [difference - margin, difference + margin, *np.sign(difference) * ((better + excess) ** 0.5 - better**0.5)]
    return Interval(difference, float(min(bounds)), float(max(bounds)))


def _jackknife_margin(without_each: Float[np.ndarray, " position"], level: float) -> float:
    from scipy.special import stdtrit

    freedom = len(without_each) - 1
    return float(stdtrit(freedom, (1 + level) / 2) * np.sqrt(freedom * without_each.var()))


def _variance_factors(events: Float[np.ndarray, " position"], level: float) -> Float[np.ndarray, " 2"]:
    """The true variance over the measured one, at least and at most. Unequal positions count as fewer."""
    from scipy.special import chdtri

    count = events.sum() ** 2 / (events**2).sum()
    return count / chdtri(count, np.array([1 - level, 1 + level]) / 2)
