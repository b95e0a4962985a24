"""Whether a run's error bars fit its errors at held-out positions."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from cdms_jax.evaluation.error_bars import width_of
from cdms_jax.evaluation.intervals import Interval, PositionErrors, rmse_interval

_LARGEST_PULL = 5.0  # in widths; a few wild events say nothing of how well the width is known


class Pulls(NamedTuple):
    """Of the held-out events."""

    errors: Float[np.ndarray, "event target"]
    values: Float[np.ndarray, "event target"]  # the errors over their σ
    runs: Int[np.ndarray, " event"]  # as rows of `positions`
    positions: Float[np.ndarray, "position target"]

    @classmethod
    def of(cls, predictions: pd.DataFrame, targets: tuple[str, ...], held_out_mm: list[list[float]]) -> Pulls:
        from scipy.spatial import KDTree

        rows = predictions[(predictions["split"] == "held_out") & predictions[f"{targets[0]}_pred"].notna()]
        true, predicted, sigma = (
            rows[[name + suffix for name in targets]].to_numpy(float) for suffix in ("", "_pred", "_sigma")
        )
        positions = np.array(held_out_mm, float)
        used, runs = np.unique(KDTree(positions).query(true)[1], return_inverse=True)
        return cls(predicted - true, (predicted - true) / np.maximum(sigma, 1e-300), runs, positions[used])

    def within(self, sigmas: int) -> Float[np.ndarray, " position"]:
        """The share of each position's events."""
        return self._by_position((np.abs(self.values) <= sigmas).mean(axis=1))

    def width(self) -> Interval:
        """The errors' size in units of σ: 1 if the bars are right, and below 1 if they are too wide."""
        width = float(width_of(self.values.ravel()))
        pulls = np.clip(self.values, -_LARGEST_PULL * width, _LARGEST_PULL * width)
        mean_square = self._by_position((pulls**2).sum(axis=1))
        bias_square = np.sum([self._by_position(one) ** 2 for one in pulls.T], axis=0)
        errors = PositionErrors(self.positions, np.bincount(self.runs).astype(float), mean_square, bias_square)
        return rmse_interval(errors.scaled_to(width))

    def _by_position(self, values: Float[np.ndarray, " event"]) -> Float[np.ndarray, " position"]:
        return np.bincount(self.runs, values) / np.bincount(self.runs)
