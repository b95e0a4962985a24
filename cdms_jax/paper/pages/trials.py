"""The sinh, the networks, symbolic regression, the default model and clock slips."""

import numpy as np

from cdms_jax import features
from cdms_jax.evaluation.intervals import LEVEL, interval_of
from cdms_jax.evaluation.metrics import metrics_of
from cdms_jax.evaluation.training import PARTS
from cdms_jax.paper.bench import Bench, Trial
from cdms_jax.paper.trials import DEPTHS, Slips
from cdms_jax.report import plots
from cdms_jax.report.cells import interval_text
from cdms_jax.report.clocks import add_clocks
from cdms_jax.report.exhibits import add_exhibits
from cdms_jax.report.page import COLOURS, PART_COLOURS, Page, literal

_MOST_HISTOGRAMS = 6


def add_analytic(page: Page, bench: Bench, trials: dict[str, Trial]) -> None:
    page.heading("Analytic benchmark")
    for trial in trials.values():
        _add_model(page, trial)
    with page.figure(
        "sinh",
        "One time against position, with the fitted sinh.",
        1,
        len(trials),
        (9.6, 3.8),
        sharey=True,
    ) as axes:
        for axis, (name, trial) in zip(axes, trials.items(), strict=True):
            x = trial.dataset.x
            y = trial.dataset.y[:, 0]
            is_time = features.is_time(trial.dataset.names[0])
            t = (x[:, 0] - x[:, 1:].sum(axis=1)) * (1e6 if is_time else 1)
            for rows, part, label in ((~trial.held, "train", "model-learning"), (trial.held, "held_out", "held-out")):
                axis.plot(
                    t[rows][:8000], y[rows][:8000], "|", ms=6, alpha=0.15, color=PART_COLOURS[part], rasterized=True
                )
                axis.plot([], [], "s", color=PART_COLOURS[part], label=label)
            order = t.argsort()[:: 1 + len(t) // 500]
            axis.plot(t[order], trial.outcome.estimate.position[order, 0], color="black", lw=1, label="fit")
            title = f"held-out RMSE {trial.outcome.rmse['held_out'][0]:.3f} mm"
            axis.set(
                xlabel=literal(name.replace("-", " − ")) + (" (µs)" if is_time else ""),
                ylabel=f"{trial.dataset.targets[0]} (mm)",
                title=title,
            )
        axes[0].legend()


def add_networks(page: Page, bench: Bench, trials: dict[str, Trial]) -> None:
    page.heading("Networks")
    settings = bench.settings
    lighter = [
        f"{name} has {one.settings.seeds} seeds of {one.settings.trainer.epochs} epochs"
        for name, one in trials.items()
        if (one.settings.seeds, one.settings.trainer.epochs) != (settings.seeds, settings.epochs)
    ]
    page.text(
        f"{settings.seeds} seeds of {settings.epochs} epochs each."
        + (f" To save time, {'; '.join(lighter)}. Set full=true to run all in full." if lighter else "")
    )
    caption = "Each network's errors. Markers are medians, lines the seeds' range."
    with page.figure("networks", caption, size=(8, 4.4)) as (axis,):
        labels = [f"{name} ({len(trial.dataset.names)} inputs)" for name, trial in trials.items()]
        plots.spreads(axis, labels, {part: [trial.outcome.rmse[part] for trial in trials.values()] for part in PARTS})
        axis.figure.legend(loc="outside upper center", ncols=3)

    caption = "Learning curves: the seeds' median and central 68%. Dropout is on in training, and off in validation."
    with page.figure("learning_curves", caption, 1, len(DEPTHS), (9.6, 3.2), sharey=True) as axes:
        for axis, name in zip(axes, DEPTHS, strict=True):
            plots.learning_curves(axis, trials[name].outcome.fit.history)
            axis.set_title(name)
        axes[0].legend()

    dataset = trials[DEPTHS[0]].dataset
    hidden = sorted(trials[DEPTHS[0]].outcome.folds[0])[:_MOST_HISTOGRAMS]
    caption = (
        "Predictions at each held-out position (the black line), averaged over seeds. "
        "Grey ticks mark the training positions."
    )
    with page.figure("held_out_histograms", caption, len(hidden), 1, (8, 0.6 + 1.7 * len(hidden)), sharex=True) as axes:
        low = dataset.positions.min()
        high = dataset.positions.max()
        edges = np.linspace(low - 0.1 * (high - low), high + 0.1 * (high - low), 160)
        for axis, number in zip(axes, hidden, strict=True):
            for name, colour, style in zip(DEPTHS, COLOURS, ("-", "--", ":"), strict=False):
                axis.stairs(
                    np.histogram(trials[name].outcome.estimate.position[dataset.runs == number], edges)[0],
                    edges,
                    color=colour,
                    ls=style,
                    lw=1.3,
                    label=name,
                )
            seen = dataset.positions[sorted(trials[DEPTHS[0]].outcome.seen), 0]
            axis.vlines(seen, 0.88, 1, transform=axis.get_xaxis_transform(), color="#999999")
            axis.axvline(dataset.positions[number, 0], color="black", lw=1)
            axis.set(ylabel="events")
        axes[-1].set(xlabel=f"predicted {dataset.targets[0]} (mm)")
        axes[0].figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)


def add_symbolic(page: Page, bench: Bench, trial: Trial) -> None:
    page.heading("Symbolic regression")
    _add_model(page, trial)


def _add_model(page: Page, trial: Trial) -> None:
    add_exhibits(page, trial.settings.model.describe(trial.outcome.fit, trial.dataset.names, trial.dataset.targets))


def add_default(page: Page, bench: Bench, trials: dict[str, Trial]) -> None:
    page.heading("Every position left out")
    page.text("This is the error at a new position on the scan's line. The default model of cdms train is blend.")
    _add_biases(page, "leave_one_out", trials)


def add_slips(page: Page, bench: Bench, slips: Slips) -> None:
    add_clocks(page, slips.log)
    if slips.aligned:
        page.text("The sections above keep these slips in, as the paper does. Below, they are taken out.")
        _add_biases(page, "leave_one_out_aligned", slips.aligned)


def _add_biases(page: Page, figure: str, trials: dict[str, Trial]) -> None:
    caption = (
        "Each position's bias and spread when no event from it is in training. "
        "A bias is that run's own offset, plus any error of interpolation. "
        f"Titles give the RMSE with its {LEVEL:.0%} interval."
    )
    with page.figure(figure, caption, 1, len(trials), (9.6, 3.6), sharey=True) as axes:
        for axis, (name, trial) in zip(axes, trials.items(), strict=True):
            metrics = metrics_of(trial.dataset, trial.outcome)
            plots.residuals_by_position(axis, metrics["positions"], trial.dataset.targets[0])
            axis.get_legend().remove()
            axis.set_title(f"{name}: {interval_text(interval_of(metrics, 'held_out'), unit=' mm')}")
        axes[0].figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
