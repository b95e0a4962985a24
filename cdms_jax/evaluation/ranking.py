"""Runs side by side, ranked without their held-out positions."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cdms_jax.evaluation.metrics import median
from cdms_jax.settings import flattened, require_choice

SCORES = {
    "inner": "the error at training positions that were left out in turn (inner)",
    "validation": "the error on random validation events, which rewards memorising the training positions",
}


class Summary(NamedTuple):
    """What a run folder says without its model being opened."""

    settings: dict[str, Any]
    metrics: dict[str, Any]
    provenance: dict[str, Any]


class Ranking(NamedTuple):
    table: pd.DataFrame  # best first
    metrics: list[dict[str, Any]]  # in that order
    varied: list[str]
    by: str
    notes: list[str]


def rank(runs: Mapping[str, Summary], by: str) -> Ranking:
    """`runs` holds each run's settings, metrics and provenance under its name."""
    require_choice(by, "--rank-by", SCORES)
    settings = pd.DataFrame([{key: _text(value) for key, value in flattened(run[0]).items()} for run in runs.values()])
    # A setting that only follows from the kind of model, by being absent in the others, did not vary.
    varied = [str(name) for name in settings if settings[name].nunique() > 1]
    metrics = [run[1] for run in runs.values()]
    table = (
        settings[varied]
        .fillna("")
        .assign(
            inner=np.array([one["inner_rmse_mm"] for one in metrics], float),
            **{
                part.replace("_", "-"): [median(one["rmse_mm"][part]) for one in metrics]
                for part in ("train", "validation", "held_out")
            },
            run=list(runs),
        )
    )
    notes = []
    if by == "inner" and table["inner"].isna().any():
        by, notes = "validation", ["Some runs have no inner score, so all are ranked on validation."]
    if len({tuple(sorted(run[2]["inputs_sha256"].values())) for run in runs.values()}) > 1:
        notes.append("The runs were trained on different inputs, so their errors are not directly comparable.")
    table = table.sort_values(by, kind="stable")
    table.insert(0, "rank", 1 + np.arange(len(table)))
    return Ranking(table.reset_index(drop=True), [metrics[row] for row in table.index], varied, by, notes)


def score_of(metrics: dict[str, Any], by: str) -> float:
    """The RMSE that a sweeper minimises. Without inner folds it is that of the validation events."""
    inner = metrics["inner_rmse_mm"] if by == "inner" else None
    return median(metrics["rmse_mm"]["validation"]) if inner is None else inner


def _text(value: Any) -> str:
    return "null" if value is None else f"{value:.10g}" if isinstance(value, float) else str(value).replace("'", "")
