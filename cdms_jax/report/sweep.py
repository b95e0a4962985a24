"""One comparison of all the runs of a sweep."""

import numpy as np

from cdms_jax.evaluation.ranking import SCORES, Ranking
from cdms_jax.report import plots
from cdms_jax.report.page import COLOURS, PART_COLOURS, Page, literal

_MOST_ROWS = 60


def sweep_page(ranking: Ranking, title: str) -> Page:
    table, varied = ranking.table, ranking.varied
    page = Page(title, simulated=any(metrics["simulated"] for metrics in ranking.metrics), pdfs=False)
    page.heading("Ranking")
    page.text(
        f"RMSE in mm, as the median over seeds. Ranked by {SCORES[ranking.by]}. "
        "The held-out column plays no part in the ranking."
    )
    page.bullets(ranking.notes)
    page.table(table)

    page.heading("Spread over seeds")
    best = table.head(_MOST_ROWS)
    labels = [
        f"{rank}. " + ", ".join(row)[:60]
        for rank, row in zip(best["rank"], best[varied or ["run"]].to_numpy(), strict=True)
    ]
    caption = (
        f"Best first, labelled by {', '.join(varied) or 'folder'}. "
        "Markers are medians, bars the central half of the seeds, lines all of them."
    )
    with page.figure("seeds", caption, size=(9, 1.3 + 0.3 * len(best))) as (axis,):
        parts = {
            part: [metrics["rmse_mm"][part] for metrics in ranking.metrics[:_MOST_ROWS]]
            for part in ("validation", "held_out")
        }
        plots.spreads(axis, labels, parts)
        axis.figure.legend(loc="outside upper center", ncols=2)

    if varied:
        page.heading("Effect of each setting")
        columns, rows = min(len(varied), 3), -(-len(varied) // 3)
        caption = (
            "Small dots are runs; the lines join the medians over the other settings. "
            "A flat line means that the setting matters little."
        )
        with page.figure(
            "effects", caption, rows, columns, (min(9.6, 1.5 + 3.2 * columns), 0.4 + 3.2 * rows), sharey=True
        ) as axes:
            for axis, name in zip(axes, varied, strict=False):
                values = sorted(table[name].unique(), key=_natural)
                places = table[name].map({value: index for index, value in enumerate(values)})
                styles = (
                    ("inner", COLOURS[0], "o"),
                    ("validation", PART_COLOURS["validation"], "s"),
                    ("held-out", PART_COLOURS["held_out"], "D"),
                )
                for shift, (score, colour, marker) in enumerate(styles):
                    axis.plot(places + 0.06 * (shift - 1), table[score], ".", ms=3, color=colour, alpha=0.6)
                    axis.plot(
                        np.arange(len(values)),
                        table[score].groupby(places).median(),
                        f"{marker}-",
                        ms=4,
                        color=colour,
                        label=score,
                    )
                axis.set_xticks(
                    range(len(values)),
                    [literal(value[:24] or "unset") for value in values],
                    rotation=30 * (sum(map(len, values)) > 28),
                )
                axis.set(xlabel=literal(name), ylabel="RMSE (mm)")
            for axis in axes[len(varied) :]:
                axis.remove()
            axes[0].figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return page


def _natural(text: str) -> tuple[float, int, str]:
    try:
        return float(text), 0, ""
    except ValueError:
        return np.inf, len(text), text
