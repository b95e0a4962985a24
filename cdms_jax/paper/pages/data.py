"""The data: events by position, distributions and correlations."""

import numpy as np

from cdms_jax import features
from cdms_jax.evaluation.dataset import Dataset
from cdms_jax.paper.bench import Bench
from cdms_jax.report.page import PART_COLOURS, Page, literal


def add_data(page: Page, bench: Bench, counts: tuple[int, int]) -> None:
    dataset = bench.datasets[bench.simplest]
    held = bench.held(bench.simplest)
    page.heading("Data")
    page.text(
        f"{counts[0]:,} model-learning events are split afresh for each seed; "
        f"{counts[1]:,} at {len(bench.hidden(bench.simplest))} other positions are held out."
    )
    with page.figure(
        "events_by_position",
        "Events at each source position. Hatched positions take no part in any fit.",
        size=(8, 2.8),
    ) as (axis,):
        where = dataset.positions[:, 0]
        for rows, part, label, hatch in (
            (~held, "train", "model-learning", ""),
            (held, "held_out", "held-out", "////"),
        ):
            events = np.bincount(dataset.runs[rows], minlength=len(where))
            axis.bar(
                where[events > 0],
                events[events > 0],
                np.ptp(where) / 55,
                color=PART_COLOURS[part],
                hatch=hatch,
                edgecolor="white",
                label=label,
            )
        axis.set(xlabel=f"{dataset.targets[0]} (mm)", ylabel="events")
        axis.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)

    learning = dataset.x[~held]
    standardised = (learning - learning.mean(axis=0)) / np.maximum(learning.std(axis=0), 1e-300)
    caption = (
        "The features before and after they are standardised. "
        "Boxes hold half of the model-learning events, whiskers 98%."
    )
    with page.figure("standardising", caption, 2, 1, (9.6, 5), sharex=True) as axes:
        for axis, values, label in zip(
            axes, (1e6 * learning, standardised), ("value (µs)", "standardised value"), strict=True
        ):
            axis.boxplot(values, whis=(1, 99), showfliers=False, medianprops={"color": PART_COLOURS["train"]})
            axis.set(ylabel=label)
        axes[1].set_xticks(1 + np.arange(len(dataset.names)), [literal(name) for name in dataset.names], rotation=90)
    for name in dict.fromkeys((bench.simplest, bench.best)):
        _add_correlations(page, name, bench.datasets[name], bench.held(name))


def _add_correlations(page: Page, name: str, dataset: Dataset, held: np.ndarray) -> None:
    with np.errstate(invalid="ignore", divide="ignore"):
        learning, unseen = (np.corrcoef(dataset.x[rows].T) for rows in (~held, held))
    change = np.nanmean(np.abs(unseen - learning)[np.triu_indices(len(learning), 1)])
    caption = (
        f"Correlations of the {name} features. Where the third panel has colour, they change with position: "
        f"by {change:.2f} on average."
    )
    channels = [(features.parse(column) or ("",))[0] for column in dataset.names]
    starts = [index for index, channel in enumerate(channels) if index == 0 or channel != channels[index - 1]]
    ticks = range(len(channels)) if len(channels) <= 24 else starts[:: 1 + len(starts) // 24]
    with page.figure(f"correlations_{name}", caption, 1, 3, (10, 3.7), sharey=True) as axes:
        for axis, matrix, title in zip(
            axes,
            (learning, unseen, unseen - learning),
            ("model-learning", "held-out", "held-out less model-learning"),
            strict=True,
        ):
            image = axis.imshow(matrix, vmin=-1, vmax=1, cmap="RdBu_r", interpolation="nearest")
            labels = [literal(dataset.names[tick]) for tick in ticks]
            axis.set_xticks(ticks, labels, rotation=90, fontsize=7)
            axis.set_yticks(ticks, labels, fontsize=7)
            axis.set_title(title)
        axes[0].figure.colorbar(image, ax=axes, label="correlation", shrink=0.8)
