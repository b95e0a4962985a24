"""The linear grid and feature importance."""

import itertools
from typing import Any

import numpy as np

from cdms_jax.evaluation.training import PART_NAMES, PARTS
from cdms_jax.paper.bench import Bench
from cdms_jax.paper.regression import PCA_SHARE, THRESHOLDS, Cell, Importance
from cdms_jax.report import plots
from cdms_jax.report.page import COLOURS, PART_COLOURS, Page, literal

_STYLES = dict(zip(PARTS, ("-", "--", "-."), strict=True))
_PENALISED = ("ridge", "lasso")

Grid = dict[tuple[str, str, bool], Cell]


def add_linear(page: Page, bench: Bench, grid: Grid) -> None:
    best = bench.best
    strengths = {kind: grid[best, kind, False].alphas[grid[best, kind, False].usual] for kind in _PENALISED}
    page.heading("Linear models")
    page.text(
        f"Over {bench.settings.seeds} splits. Ridge has α = {strengths['ridge']:g} and the Lasso α = "
        f"{strengths['lasso']:g}; PCA keeps {PCA_SHARE:.1%} of the training variance."
    )
    for add in (_add_errors, _add_strengths, _add_against_truth, _add_weights):
        add(page, bench, grid)


def _add_errors(page: Page, bench: Bench, grid: Grid) -> None:
    sets = list(bench.datasets)
    caption = (
        "The gap between validation and held-out error is the cost of a new position. "
        "Markers are medians, bars the central half of the splits, lines all of them."
    )
    with page.figure("linear_grid", caption, 1, len(sets), (9.6, 3.8), sharex=True, sharey=True) as axes:
        for axis, name in zip(axes, sets, strict=True):
            cells = {
                kind + (" + PCA" if pca else ""): cell
                for (features, kind, pca), cell in grid.items()
                if features == name
            }
            plots.spreads(axis, list(cells), {part: [cell.at_usual(part) for cell in cells.values()] for part in PARTS})
            axis.set_title(f"{name} ({len(bench.datasets[name].names)} features)")
        axes[0].figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)


def _add_strengths(page: Page, bench: Bench, grid: Grid) -> None:
    sets = list(bench.datasets)
    caption = (
        "Error against the penalty's strength, as the splits' median and central 68%. "
        "Compare where the held-out curve is lowest with where validation is."
    )
    with page.figure("strengths", caption, 2, len(sets), (9.6, 5.4), sharey=True) as axes:
        for axis, (kind, name) in zip(axes, itertools.product(_PENALISED, sets), strict=True):
            _curves(axis, grid[name, kind, False].alphas, grid[name, kind, False].rmse)
            axis.set(title=f"{kind}, {name}", xlabel="α")
        axes[0].legend()


def _add_against_truth(page: Page, bench: Bench, grid: Grid) -> None:
    sets = list(bench.datasets)
    caption = "OLS on the first split. A held-out position's distance from the line is the model's bias there."
    with page.figure("linear_against_truth", caption, 1, len(sets), (9.6, 3.5), sharey=True) as axes:
        for axis, name in zip(axes, sets, strict=True):
            data = bench.data(name)
            standardised = (data.x - data.moments.mean[0]) / data.moments.scale[0]
            predicted = standardised @ grid[name, "ols", False].weights[0] + data.moments.target_mean[0]
            plots.against_truth(axis, data.y[:, 0], predicted, bench.held(name), bench.datasets[name].targets[0])
            axis.set_title(name)


def _add_weights(page: Page, bench: Bench, grid: Grid) -> None:
    best = bench.best
    zeros = grid[best, "lasso", False].zeros
    caption = (
        f"Weights of the standardised {best} features, with the splits' central 68%; "
        "those of PCA are mapped back. "
        f"The Lasso sets {zeros.min()} to {zeros.max()} of them to zero, with a median of {np.median(zeros):g}."
    )
    shown = (("ols", False), ("ridge", False), ("lasso", False), ("ols", True))
    with page.figure("coefficients", caption, len(shown), 1, (9.6, 7.2), sharex=True) as axes:
        for axis, (kind, pca) in zip(axes, shown, strict=True):
            plots.coefficients(axis, bench.datasets[best].names, grid[best, kind, pca].weights)
            axis.set_title(kind + (" with PCA" if pca else ""))


def add_importance(page: Page, bench: Bench, importance: Importance) -> None:
    page.heading("Feature importance")
    top = importance.shares.head(20)
    caption = (
        "Left: the share of splits in which a feature survives pruning and has p < 0.05. "
        f"{(importance.shares == 1).sum()} features always do, and "
        f"{(importance.shares == 0).sum()} never; ties are ordered by the median t value. Right: "
        "the error against the threshold of pruning, under the number of features kept."
    )
    with page.figure("importance", caption, 1, 2, (9.6, 4.4)) as (left, right):
        bars = left.barh([literal(name) for name in top.index], top, color=COLOURS[0])
        left.bar_label(bars, [f"|t| = {value:.1f}" for value in importance.t_values[top.index]], padding=3, fontsize=8)
        left.set(xlabel="importance", xlim=(0, 1.25), xticks=np.linspace(0, 1, 6), ylim=(len(top) - 0.4, -0.6))
        _curves(right, np.array(THRESHOLDS), importance.by_threshold)
        for threshold, kept in zip(THRESHOLDS, np.median(importance.kept, axis=0), strict=True):
            right.text(threshold, 1.01, f"{kept:.0f}", ha="center", transform=right.get_xaxis_transform())
        right.set(xlabel="VIF threshold")
        right.legend()


def _curves(axis: Any, across: np.ndarray, rmse: dict[str, np.ndarray]) -> None:
    for part, values in rmse.items():
        low, middle, high = np.quantile(values, (0.16, 0.5, 0.84), axis=0)
        axis.plot(across, middle, _STYLES[part], color=PART_COLOURS[part], label=PART_NAMES[part])
        axis.fill_between(across, low, high, color=PART_COLOURS[part], alpha=0.2, lw=0)
    axis.set(xscale="log", ylabel="RMSE (mm)")
