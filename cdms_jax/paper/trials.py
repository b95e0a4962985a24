"""The analyses that are plain trainings: the sinh, the networks, symbolic regression, and the default model."""

from typing import Any

from cdms_jax.models import DEFAULT
from cdms_jax.models.symbolic import search as symbolic
from cdms_jax.paper.bench import Bench, Trial

DEPTHS = ("dnn2", "dnn5", "dnn10")
_FEWER_SEEDS = {"dnn10": 20, "large": 4, "conv_gru": 2}
_CONV_GRU_EPOCHS = 200


def counts(bench: Bench) -> tuple[int, int]:
    held = bench.held(bench.simplest)
    learning, unseen = int((~held).sum()), int(held.sum())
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
    settings, simple = bench.settings, bench.simplest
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
    trial = bench.train("Symbolic regression", inputs, model=model, seeds=min(bench.settings.seeds, 4))
    if trial:
        bench.note_rmse("symbolic", " ".join(inputs), "symbolic", trial.outcome.rmse)
    return trial


def default_model(bench: Bench) -> dict[str, Trial]:
    """The default model beside the paper's, on both measures. Returns the trials that left each position out."""
    trials, seeds = {}, min(bench.settings.seeds, 50 if bench.settings.full else 5)
    for name in ("ols", "pruned", DEFAULT):
        held = bench.train(name, bench.best, model=name, seeds=seeds if name == DEFAULT else bench.settings.seeds)
        each = bench.train(
            name, bench.best, model=name, seeds=seeds, split={"kind": "leave_one_out", "positions_mm": None}
        )
        assert held
        assert each
        bench.note("default", bench.best, name, "held-out RMSE (mm)", held.outcome.rmse["held_out"])
        bench.note("default", bench.best, name, "each position left out, RMSE (mm)", each.outcome.rmse["held_out"])
        trials[name] = each
    return trials
