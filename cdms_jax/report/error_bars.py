"""The section of a run's page that holds its error bars against its held-out errors."""

from typing import Any

import numpy as np
import pandas as pd

from cdms_jax.evaluation.error_bars import WITHIN_ONE_AND_TWO_SIGMA
from cdms_jax.evaluation.pulls import Pulls
from cdms_jax.report import statements
from cdms_jax.report.page import COLOURS, Page

_BINS = 48
_SHOWN_SHARE = 0.995  # of the residuals
_SHOWN_PULL = 4.5


def add_error_bars(page: Page, predictions: pd.DataFrame, metrics: dict[str, Any]) -> None:
    held = [one["position_mm"] for one in metrics["positions"] if one["held_out"]]
    if not held:
        return
    targets = tuple(metrics["targets"])
    pulls = Pulls.of(predictions, targets, held)
    page.heading("Error bars")
    page.text(statements.on_error_bars(metrics, pulls.width()))
    caption = (
        "Held-out events: their residuals; their pulls, beside the Gaussian that right error bars give; and the "
        "share within one and two σ at each position, beside the Gaussian's. The outermost bins hold all beyond them."
    )
    with page.figure("error_bars", caption, 1, 3, (9.6, 3.1), fixed=True) as (residual, pull, coverage):
        _histograms(residual, pulls.errors, np.quantile(np.abs(pulls.errors), _SHOWN_SHARE) or 1.0, targets)
        residual.set(xlabel="predicted − true (mm)", ylabel="density (1/mm)")
        _histograms(pull, pulls.values, _SHOWN_PULL, targets)
        grid = np.linspace(-_SHOWN_PULL, _SHOWN_PULL, 4 * _BINS)
        pull.plot(grid, np.exp(-(grid**2) / 2) / np.sqrt(2 * np.pi), color="black", lw=0.8)
        pull.set(xlabel="(predicted − true) / σ", ylabel="density")
        _coverage(coverage, pulls, targets)


def _histograms(axis: Any, values: np.ndarray, limit: float, targets: tuple[str, ...]) -> None:
    for name, column in zip(targets, values.T, strict=True):
        density, edges = np.histogram(np.clip(column, -limit, limit), _BINS, (-limit, limit), density=True)
        axis.stairs(density, edges, label=name, lw=1.2)
    if len(targets) > 1:
        axis.legend(loc="upper right")


def _coverage(axis: Any, pulls: Pulls, targets: tuple[str, ...]) -> None:
    single = len(targets) == 1
    where = pulls.positions[:, 0] if single else np.linalg.norm(pulls.positions[:, :2], axis=1)
    for sigmas, expected, marker in zip((1, 2), WITHIN_ONE_AND_TWO_SIGMA, "os", strict=True):
        colour = COLOURS[sigmas + 1]
        axis.axhline(100 * expected, color=colour, lw=0.8)
        axis.plot(where, 100 * pulls.within(sigmas), marker, ms=4, color=colour, label=f"within {sigmas} σ")
    name = targets[0] if single else "radius"
    axis.set(xlabel=f"true {name} (mm)", ylabel="events (%)", ylim=(-3, 103))
    axis.legend(loc="lower center", bbox_to_anchor=(0.5, 0.98), ncols=2, handletextpad=0.1, columnspacing=0.8)
