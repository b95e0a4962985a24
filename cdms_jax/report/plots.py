"""Panels that several pages draw."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from cdms_jax.evaluation.training import PART_NAMES
from cdms_jax.report.page import COLOURS, PART_COLOURS, literal

_MOST_POINTS = 8000
_MOST_LABELS = 100
_BAR_WIDTH = 0.8
_CENTRAL = [0.16, 0.5, 0.84]


def against_truth(axis: Any, true: np.ndarray, predicted: np.ndarray, held: np.ndarray, name: str) -> None:
    step = 1 + len(true) // _MOST_POINTS
    true = true[::step]
    predicted = predicted[::step]
    held = held[::step]
    size = 2 if len(true) > _MOST_POINTS / 4 else 4
    across = true + np.random.default_rng(0).uniform(-0.006, 0.006, len(true)) * np.ptp(true)
    for rows, part, label in ((~held, "train", "model-learning"), (held, "held_out", "held-out")):
        if rows.any():
            axis.plot(
                across[rows], predicted[rows], ".", ms=size, alpha=0.3, mew=0, color=PART_COLOURS[part], rasterized=True
            )
            axis.plot([], [], "o", color=PART_COLOURS[part], label=label)
    ends = np.array([true.min(), true.max()])
    margin = 0.25 * np.ptp(true)
    axis.plot(ends, ends, color="black", lw=0.8)
    axis.set(xlabel=f"true {name} (mm)", ylabel=f"predicted {name} (mm)", ylim=(ends[0] - margin, ends[1] + margin))
    axis.legend(loc="upper left")


def residuals_by_position(axis: Any, positions: list[dict[str, Any]], name: str) -> None:
    table = pd.DataFrame(positions)
    kinds = (
        (~table["held_out"], "model-learning", COLOURS[0], "o"),
        (table["held_out"] & ~table["extrapolation"], "held-out", COLOURS[3], "s"),
        (table["extrapolation"], "held-out, extrapolation", COLOURS[4], "^"),
    )
    for rows, label, colour, marker in kinds:
        if rows.any():
            where, bias, spread = (
                np.ravel(table.loc[rows, key].tolist()).astype(float) for key in ("position_mm", "bias_mm", "spread_mm")
            )
            axis.errorbar(where, bias, spread, fmt=marker, ms=4, capsize=2, color=colour, label=label)
    if inner := [one for one in positions if not one["held_out"] and one.get("inner_rmse_mm") is not None]:
        where, bias = (np.array([one[key][0] for one in inner]) for key in ("position_mm", "inner_bias_mm"))
        axis.plot(where, bias, "o", ms=5, mfc="none", color=COLOURS[6], label="when left out")
    axis.axhline(0, color="black", lw=0.8)
    axis.set(xlabel=f"true {name} (mm)", ylabel="predicted − true (mm)")
    columns = 3 if len(axis.containers) + bool(inner) <= 3 else 2
    axis.legend(loc="lower center", bbox_to_anchor=(0.5, 0.98), ncols=columns, columnspacing=0.8, handletextpad=0.1)


def band(axis: Any, x: np.ndarray, values: np.ndarray, **style: Any) -> None:
    """The median and the central 68 % of `values`, which is (seed, point)."""
    low, middle, high = pd.DataFrame(values).quantile(_CENTRAL).to_numpy()
    (line,) = axis.plot(x, middle, lw=1, **style)
    axis.fill_between(x, low, high, color=line.get_color(), alpha=0.25, lw=0)


def learning_curves(axis: Any, history: dict[str, np.ndarray]) -> None:
    epochs = 1 + np.arange(history["train"].shape[1])
    for part, label in (("train", "training, with dropout"), ("validation", "validation")):
        band(axis, epochs, history[part], color=PART_COLOURS[part], label=label)
    axis.set(xlabel="epoch", ylabel="RMSE (mm)")
    logarithmic(axis)


def logarithmic(axis: Any) -> None:
    """A logarithmic y axis with plain numbers on it."""
    from matplotlib import ticker

    axis.set_yscale("log")
    low, high = axis.get_ylim()
    steps = (1, 1.5, 2, 3, 5, 7) if high < 8 * low else (1, 2, 5) if high < 300 * low else (1,)
    axis.yaxis.set(
        major_locator=ticker.LogLocator(subs=steps), major_formatter="{x:g}", minor_locator=ticker.NullLocator()
    )


def coefficients(axis: Any, names: Sequence[str], weights: np.ndarray) -> None:
    """`weights` is (seed, feature). Of stacked panels, the lowest gets the names."""
    low, middle, high = np.quantile(weights, _CENTRAL, axis=0)
    places = np.arange(len(names))
    # One artist for all the bars, and texts in place of ticks, are much less to draw.
    edges = np.column_stack([places - _BAR_WIDTH / 2, places + _BAR_WIDTH / 2]).ravel()
    axis.stairs(np.column_stack([middle, 0 * middle]).ravel()[:-1], edges, fill=True, color=COLOURS[0], lw=0)
    axis.vlines(places, low, high, color="black", lw=0.6)
    style = {"rotation": 90, "ha": "center", "va": "top", "fontsize": 6.5 if len(names) > 30 else 9}
    for place in places[:: 1 + len(names) // _MOST_LABELS] if axis.get_subplotspec().is_last_row() else ():
        axis.text(place, -0.02, literal(names[place]), transform=axis.get_xaxis_transform(), **style)
    axis.set(ylabel="mm for each σ", xlim=(-1, len(names)), xticks=[])


def spreads(axis: Any, labels: Sequence[str], groups: dict[str, list[Any]]) -> None:
    """For each label, a row of boxes: one for each part, over its seeds."""
    for index, (part, values) in enumerate(groups.items()):
        samples = [[value for value in seeds if value is not None and np.isfinite(value)] for seeds in values]
        rows = np.arange(len(labels)) + (index - (len(groups) - 1) / 2) * 0.7 / len(groups)
        low, first, middle, third, high = np.array(
            [np.quantile(one or [np.nan], (0, 0.25, 0.5, 0.75, 1)) for one in samples]
        ).T
        colour = PART_COLOURS[part]
        axis.hlines(rows, low, high, color=colour, lw=0.8)
        axis.hlines(rows, first, third, color=colour, lw=4)
        axis.plot(middle, rows, "osD"[index], color=colour, mfc="white", ms=4, label=PART_NAMES[part])
    axis.set_yticks(range(len(labels)), [literal(label) for label in labels])
    axis.set(xlabel="RMSE (mm)", ylim=(len(labels) - 0.4, -0.6))
    axis.grid(axis="x", color="#e8e8e8")
