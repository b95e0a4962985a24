"""The analyses that are plain trainings: sinh, networks, symbolic regression, the default model, and aligned data."""

from typing import Any, NamedTuple

from cdms_jax.evaluation.dataset import Dataset
from cdms_jax.models import DEFAULT
from cdms_jax.models.symbolic import search as symbolic
from cdms_jax.paper.bench import Bench, Trial
from cdms_jax.selection.clock_log import ClockLog

DEPTHS = ("dnn2", "dnn5", "dnn10")
HELD_OUT = "held-out RMSE (mm)"
EACH_LEFT_OUT = "each position left out, RMSE (mm)"
SLIP_COUNT = "clock slips"
# Unless all is asked for in full, the time goes to the networks that the paper has figures for.
_FEWER_SEEDS = {"dnn10": 20, "penalised": 10, "early_stopping": 10, "few_inputs": 10, "large": 2, "conv_gru": 2}
_CONV_GRU_EPOCHS = 100
_SYMBOLIC_SEEDS = 4
_LEAVE_ONE_OUT_SEEDS = 5


class Slips(NamedTuple):
    log: ClockLog
    aligned: dict[str, Trial]  # with each position left out; empty if alignment changes nothing


def counts(bench: Bench) -> tuple[int, int]:
    held = bench.held(bench.simplest)
    learning = int((~held).sum())
    unseen = int(held.sum())
    bench.note("data", "", "", "model-learning events", learning)
    bench.note("data", "", "", "held-out events", unseen)
    return learning, unseen


def analytic(bench: Bench) -> dict[str, Trial]:
    trials = {}
    for parameter in bench.settings.sinh:
        columns = tuple(name.strip() for name in parameter.split("-", 1))
        model = {"name": "sinh", **dict(zip(("column", "minus"), columns, strict=False))}
        if trial := bench.train(f"The sinh of {parameter}", columns, model=model, seeds=1):
            trials[parameter] = trial
            bench.note_rmse("analytic", parameter, "sinh", trial.outcome.rmse)
    return trials


def networks(bench: Bench) -> dict[str, Trial]:
    settings = bench.settings
    simple = bench.simplest
    presets: dict[str, tuple[Any, dict[str, Any]]] = {
        **{name: (simple, {}) for name in (*DEPTHS, "penalised")},
        "early_stopping": (simple, {"model": "dnn2", "trainer": {"patience": 25}}),
        "few_inputs": (settings.few_inputs, {"model": "dnn2"}),
        "large": (bench.best, {}),
        "conv_gru": (
            bench.best,
            {"trainer": {} if settings.full else {"epochs": min(settings.epochs, _CONV_GRU_EPOCHS)}},
        ),
    }
    trials = {}
    for name, (features, values) in presets.items():
        seeds = settings.seeds if settings.full else min(settings.seeds, _FEWER_SEEDS.get(name, settings.seeds))
        trainer = {"epochs": settings.epochs} | values.get("trainer", {})
        if trial := bench.train(name, features, model=values.get("model", name), trainer=trainer, seeds=seeds):
            trials[name] = trial
            bench.note_rmse(
                "networks", features if isinstance(features, str) else " ".join(features), name, trial.outcome.rmse
            )
    return trials


def formulas(bench: Bench) -> Trial | None:
    if not symbolic.is_available():
        bench.skipped.append(f"Symbolic regression is left out, as it needs the package pyoperon. {symbolic.INSTALL}")
        return None
    inputs = bench.settings.few_inputs
    model = {"name": "symbolic", "inputs": inputs}
    trial = bench.train("Symbolic regression", inputs, model=model, seeds=min(bench.settings.seeds, _SYMBOLIC_SEEDS))
    if trial:
        bench.note_rmse("symbolic", " ".join(inputs), "symbolic", trial.outcome.rmse)
    return trial


def default_model(bench: Bench) -> dict[str, Trial]:
    """The default model beside the paper's, on both measures. Returns the trials that left each position out."""
    return _on_both_measures(bench, "default", bench.datasets[bench.best])


def clock_slips(bench: Bench) -> Slips | None:
    """The slips, and the same models on the data without them."""
    if bench.alignment is None:
        bench.skipped.append("Clock slips are left out: the table has no two channels with start times.")
        return None
    log = ClockLog.of(bench.alignment)
    if log.unordered_runs < log.runs:
        bench.note("clocks", "", "", SLIP_COUNT, log.count)
    if bench.settings.align_clocks or not bench.alignment.shifts.any():
        return Slips(log, {})
    return Slips(log, _on_both_measures(bench, "clocks", bench.aligned(bench.datasets[bench.best])))


def _on_both_measures(bench: Bench, analysis: str, dataset: Dataset) -> dict[str, Trial]:
    trials = {}
    seeds = bench.settings.seeds
    few_seeds = seeds if bench.settings.full else min(seeds, _LEAVE_ONE_OUT_SEEDS)
    each_position = {"kind": "leave_one_out", "positions_mm": None}
    for name in ("ols", "pruned", DEFAULT):
        label = f"{analysis} {name}"
        held = bench.trial(label, dataset, model=name, seeds=few_seeds if name == DEFAULT else seeds)
        trials[name] = bench.trial(label, dataset, model=name, seeds=few_seeds, split=each_position)
        bench.note(analysis, bench.best, name, HELD_OUT, held.outcome.rmse["held_out"])
        bench.note(analysis, bench.best, name, EACH_LEFT_OUT, trials[name].outcome.rmse["held_out"])
    return trials
