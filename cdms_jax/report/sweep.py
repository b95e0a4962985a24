"""One comparison of several runs."""

from typing import Any

import numpy as np
import pandas as pd

from cdms_jax.evaluation.intervals import Interval
from cdms_jax.evaluation.ranking import Ranking
from cdms_jax.report import plots
from cdms_jax.report.cells import ERROR_NAMES, ranking_table
from cdms_jax.report.page import COLOURS, Page, literal
from cdms_jax.report.statements import on_ranking

_MOST_ROWS = 60
_LONGEST_LABEL = 50
_PANELS_A_ROW = 3
_LOGARITHMIC_SPAN = 30  # values that span this factor get a logarithmic axis


def sweep_page(ranking: Ranking, title: str) -> Page:
    page = Page(title, simulated=ranking.simulated, pdfs=False)
    if conclusion := ranking.conclusion():
        page.lead(conclusion)
    page.heading("Ranking")
    page.text(
        f"{on_ranking(ranking)} What two runs both get wrong at a position cancels, so a difference is often known "
        "far better than either error. Its interval allows for the number of runs compared."
    )
    page.bullets(ranking.notes)
    page.table(ranking_table(ranking, ranking.by))
    _add_errors(page, ranking)
    page.heading("Other errors")
    part, *others = [part for part in ("held_out", "inner", "validation", "train") if part != ranking.by]
    page.text("The runs are not ranked by these. The differences are those of the first error in the table.")
    page.table(ranking_table(ranking, part, tuple(others)))
    if any(len(metrics["rmse_mm"]["validation"]) > 1 for metrics in ranking.metrics.values()):
        _add_seeds(page, ranking)
    if len(ranking.settings.columns):
        _add_effects(page, ranking)
    return page


def _labels(ranking: Ranking) -> list[str]:
    texts = [", ".join(filter(None, row)) for row in ranking.settings.to_numpy()]
    names = [text or name for text, name in zip(texts, ranking.metrics, strict=True)]
    return [f"{rank}. {name[:_LONGEST_LABEL]}" for rank, name in enumerate(names[:_MOST_ROWS], 1)]


def _add_errors(page: Page, ranking: Ranking) -> None:
    labels = _labels(ranking)
    name = ERROR_NAMES[ranking.by]
    caption = f"The {name} error that the runs are ranked by, and its difference from the baseline's, with intervals."
    with page.figure("ranking", caption, 1, 2, (9.6, 1.1 + 0.3 * len(labels)), sharey=True) as (errors, differences):
        _intervals(errors, ranking.intervals(ranking.by))
        errors.set_yticks(range(len(labels)), map(literal, labels))
        errors.set(xlabel=f"{name} RMSE (mm)", ylim=(len(labels) - 0.4, -0.6))
        _intervals(differences, [difference.interval for difference in ranking.differences(ranking.by)])
        differences.axvline(0, color="black", lw=0.8)
        differences.set(xlabel="difference from the baseline (mm)")


def _intervals(axis: Any, intervals: list[Interval]) -> None:
    values, low, high = np.array(intervals[:_MOST_ROWS]).T
    axis.hlines(np.arange(len(values)), low, high, color=COLOURS[0], lw=1.2)
    axis.plot(values, np.arange(len(values)), "o", ms=4.5, color=COLOURS[0])
    axis.grid(axis="x", color="#e8e8e8")


def _add_seeds(page: Page, ranking: Ranking) -> None:
    page.heading("Spread over seeds")
    labels = _labels(ranking)
    runs = list(ranking.metrics.values())[:_MOST_ROWS]
    caption = "Markers are medians, bars the central half of the seeds, lines all of them."
    with page.figure("seeds", caption, size=(9, 1.3 + 0.3 * len(labels))) as (axis,):
        parts = {part: [metrics["rmse_mm"][part] for metrics in runs] for part in ("validation", "held_out")}
        plots.spreads(axis, labels, parts)
        axis.figure.legend(loc="outside upper center", ncols=2)


def _add_effects(page: Page, ranking: Ranking) -> None:
    page.heading("Effect of each setting")
    varied = ranking.settings
    columns = min(varied.shape[1], _PANELS_A_ROW)
    rows = -(-varied.shape[1] // columns)
    scores = pd.Series([interval.value for interval in ranking.intervals(ranking.by)])
    caption = "Dots are runs. Where several share a value of the setting, a dash marks their median."
    size = (min(9.6, 1.5 + 3.2 * columns), 3.2 * rows)
    with page.figure("effects", caption, rows, columns, size, sharey=True) as axes:
        for axis, (name, values) in zip(axes, varied.items(), strict=False):
            _effect(axis, values[values != ""], scores[values != ""])
            axis.set(xlabel=literal(name), ylabel=f"{ERROR_NAMES[ranking.by]} RMSE (mm)")
        for axis in axes[varied.shape[1] :]:
            axis.remove()


def _effect(axis: Any, values: pd.Series, scores: pd.Series) -> None:
    places = pd.to_numeric(values, errors="coerce")
    if not np.isfinite(places).all():
        names = sorted(values.unique())
        places = values.map(names.index)
        rotation = 30 if sum(map(len, names)) > 28 else 0
        axis.set_xticks(range(len(names)), [literal(name[:24]) for name in names], rotation=rotation)
        axis.set_xlim(-0.5, len(names) - 0.5)
    elif places.max() > _LOGARITHMIC_SPAN * places.min() > 0:
        axis.set_xscale("log")
    axis.plot(places, scores, "o", ms=4, color=COLOURS[0], alpha=0.7)
    shared = scores.groupby(places).agg(["median", "size"]).query("size > 1")
    axis.plot(shared.index, shared["median"], "_", ms=16, mew=1.5, color="black")
