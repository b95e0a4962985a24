"""Runs side by side, ranked by one kind of error."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cdms_jax.errors import blame, listed, require
from cdms_jax.evaluation.comparison import TIED, UNPAIRED, Difference, differences
from cdms_jax.evaluation.intervals import Interval, interval_of, leaves_each_out, reported_rmse
from cdms_jax.settings import OWN, flattened, require_choice

SCORES = {
    "inner": "the error at training positions that were left out in turn (inner)",
    "validation": "the error on random validation events, which rewards memorising the training positions",
    "held_out": "the error at held-out positions",
}


class Summary(NamedTuple):
    """What a run folder says without its model being opened."""

    settings: dict[str, Any]
    metrics: dict[str, Any]
    provenance: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Ranking:
    metrics: dict[str, dict[str, Any]]  # under the runs' names, best first
    settings: pd.DataFrame  # those that vary, as text, in that order
    by: str
    baseline: str
    notes: list[str]

    @property
    def simulated(self) -> bool:
        return all(metrics["simulated"] for metrics in self.metrics.values())

    def intervals(self, part: str) -> list[Interval]:
        return [interval_of(metrics, part) for metrics in self.metrics.values()]

    def differences(self, part: str) -> list[Difference]:
        return list(differences(self.metrics, self.baseline, part).values())

    def conclusion(self) -> str:
        """Of the comparison with the baseline, on the error that ranks."""
        if len(self.metrics) < 2:
            return ""
        verdicts = Counter(difference.verdict for difference in self.differences(self.by))
        phrases = {
            "better": "better",
            "worse": "worse",
            TIED: "cannot be told apart from it",
            UNPAIRED: "cannot be compared, for want of errors at the same positions",
        }
        counts = [_counted(verdicts[verdict], phrase) for verdict, phrase in phrases.items() if verdicts[verdict]]
        return f"Beside {self.baseline}, {'; '.join(counts)}."


def rank(runs: Mapping[str, Summary], by: str, baseline: str | None = None) -> Ranking:
    """The baseline is by default the best run."""
    require_choice(by, "The error to rank by", SCORES)
    for name, run in runs.items():
        _require_readable(name, run)
    notes = []
    if any(np.isnan(reported_rmse(run.metrics, by)) for run in runs.values()):
        notes.append(f"Some runs have no {by.replace('_', '-')} error, so all are ranked on validation.")
        by = "validation"
    notes += _caveats(runs)
    names = sorted(runs, key=lambda name: reported_rmse(runs[name].metrics, by))
    baseline = names[0] if baseline is None else baseline
    require_choice(baseline, "baseline", names)
    metrics = {name: runs[name].metrics for name in names}
    return Ranking(metrics, _varied([runs[name].settings for name in names]), by, baseline, notes)


def score_of(metrics: dict[str, Any], by: str) -> float:
    """The RMSE that a sweeper minimises. Without inner folds it is that of the validation events."""
    score = reported_rmse(metrics, by)
    return reported_rmse(metrics, "validation") if np.isnan(score) else score


def _caveats(runs: Mapping[str, Summary]) -> Iterator[str]:
    """What makes the runs' errors less comparable than they look."""
    if len({tuple(sorted(run.provenance["inputs_sha256"].values())) for run in runs.values()}) > 1:
        yield "The runs were trained on different inputs, and differ by those too."
    not_placed = {name: run.metrics.get("events_not_placed", 0) for name, run in runs.items()}
    if len(set(not_placed.values())) > 1:
        most = max(not_placed, key=lambda name: not_placed[name])
        yield (
            "The runs' errors leave out different numbers of events that they could not place, which flatters some. "
            f"{most} has the most: {not_placed[most]:,}."
        )
    simulated = [name for name, run in runs.items() if run.metrics["simulated"]]
    if 0 < len(simulated) < len(runs):
        yield f"These runs are of simulated data: {listed(simulated, len(simulated))}."
    if len(runs) > 1 and any(leaves_each_out(run.metrics) for run in runs.values()):
        yield (
            "With split=leave_one_out every position has a say in the ranking, "
            "so the best run's held-out error is optimistic too."
        )


def _require_readable(name: str, run: Summary) -> None:
    with blame(name, LookupError, TypeError, ValueError, AttributeError):
        for part in (*SCORES, "train"):
            interval_of(run.metrics, part)
        require("simulated" in run.metrics and "inputs_sha256" in run.provenance, "is no run of ours.")


def _varied(runs: list[dict[str, Any]]) -> pd.DataFrame:
    """A setting that only follows from the kind of model, by being absent in the others, did not vary."""
    rows = [{key.removesuffix(f".{OWN}"): _text(value) for key, value in flattened(run).items()} for run in runs]
    settings = pd.DataFrame(rows).drop(columns="model", errors="ignore")  # an own model's name is its kind too
    return settings.loc[:, settings.nunique() > 1].fillna("")


def _counted(count: int, phrase: str) -> str:
    verb = "" if phrase.startswith("cannot") else "is " if count == 1 else "are "
    return f"{count} {'run' if count == 1 else 'runs'} {verb}{phrase}"


def _text(value: Any) -> str:
    return "null" if value is None else f"{value:.10g}" if isinstance(value, float) else str(value).replace("'", "")
