"""The linear grid, and feature importance by VIF pruning and t-tests."""

import itertools
from typing import NamedTuple

import numpy as np
import pandas as pd

from cdms_jax.models.linear.base import Linear
from cdms_jax.models.linear.lasso import Lasso
from cdms_jax.models.linear.pruned import Pruned, p_values
from cdms_jax.models.linear.ridge import Ols, Ridge
from cdms_jax.paper.bench import Bench

PCA_SHARE = 0.999
ALPHAS = {"ols": np.zeros(1), "ridge": np.logspace(-4, 3.5, 16), "lasso": np.logspace(-6, -1.25, 20)}
THRESHOLDS = (10, 30, 100, 300, 1000, 3000, 10_000, 30_000)
_SIGNIFICANCE = 0.05


class Cell(NamedTuple):
    """One of the grid's models, over all splits and strengths."""

    alphas: np.ndarray
    rmse: dict[str, np.ndarray]  # (split, strength)
    usual: int  # the model's default strength, among `alphas`
    weights: np.ndarray  # (split, feature), at that strength; those of PCA are mapped back
    zeros: np.ndarray  # (split,)

    def at_usual(self, part: str) -> np.ndarray:
        return self.rmse[part][:, self.usual]


class Importance(NamedTuple):
    shares: pd.Series  # of the splits in which each feature survives and is significant
    t_values: pd.Series  # the splits' median |t|, which breaks ties
    by_threshold: dict[str, np.ndarray]  # RMSE (split, threshold)
    kept: np.ndarray  # (split, threshold)


def linear_grid(bench: Bench) -> dict[tuple[str, str, bool], Cell]:
    """Under (features, model, with PCA)."""
    grid = {}
    for name, kind, pca in itertools.product(bench.datasets, (Ols, Ridge, Lasso), (None, PCA_SHARE)):
        model: Linear = kind(pca=pca)
        alphas = ALPHAS[model.kind]
        path = model.path(bench.data(name).moments, alphas)
        usual = int(np.abs(alphas - model.strength).argmin())
        weights = path.weights[..., 0]
        cell = Cell(alphas, bench.linear_rmse(name, weights), usual, weights[:, usual], path.zeros[:, usual, 0])
        grid[name, model.kind, bool(pca)] = cell
        label = model.kind + (" with PCA" if pca else "")
        bench.note_rmse("linear", name, label, {part: cell.at_usual(part) for part in cell.rmse})
        if kind is Lasso:
            bench.note("linear", name, label, "zero coefficients", cell.zeros)
        if kind is Ols and pca:
            bench.note("linear", name, label, "principal components", path.inputs)
    return grid


def importance(bench: Bench) -> Importance:
    name = bench.best
    moments = bench.data(bench.best).moments
    prunings = [Pruned(threshold).prune(moments) for threshold in THRESHOLDS]
    rmse = bench.linear_rmse(name, np.stack([one.weights[..., 0] for one in prunings], axis=1))
    kept = np.stack([one.kept.sum(axis=1) for one in prunings], axis=1)
    usual = THRESHOLDS.index(int(Pruned.threshold))
    shares = pd.Series((p_values(prunings[usual])[..., 0] < _SIGNIFICANCE).mean(axis=0), bench.datasets[name].names)
    bench.note_rmse("importance", name, "pruned", {part: values[:, usual] for part, values in rmse.items()})
    bench.note("importance", name, "pruned", "features kept", kept[:, usual])
    bench.note("importance", name, "pruned", "features of zero importance", (shares == 0).sum())
    for feature, share in shares.items():
        bench.note("importance", name, "pruned", f"importance of {feature}", share)
    t_values = pd.Series(np.median(np.abs(prunings[usual].t_values[..., 0]), axis=0), shares.index)
    return Importance(shares.iloc[np.lexsort((-t_values, -shares))], t_values, rmse, kept)
