"""Fit a model on every fold and seed at once, and score it."""

import logging
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from cdms_jax import runtime
from cdms_jax.errors import listed, require
from cdms_jax.evaluation import splits
from cdms_jax.evaluation.dataset import Dataset
from cdms_jax.evaluation.error_bars import Checks, bias_by_position, inner_checks
from cdms_jax.evaluation.plan import Plan, plan_for
from cdms_jax.evaluation.scoring import Score, Scorer, Task, require_placed
from cdms_jax.evaluation.settings import TrainSettings
from cdms_jax.evaluation.splits import Hidden
from cdms_jax.evaluation.unseen import Unseen, unseen_events
from cdms_jax.models.base import Estimate, Fit
from cdms_jax.models.own.checks import checked_fit

PART_NAMES = {"train": "training", "validation": "validation", "held_out": "held-out"}
PARTS = tuple(PART_NAMES)
_MOST_FOLDS_AN_EVENT = 13  # beyond so many folds, each scores a share of its training and validation events

_log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    fit: Fit  # of the seeds that are kept
    sigma_scale: Float[np.ndarray, " target"]
    seen: Hidden  # the positions that it was fitted to
    folds: list[Hidden]
    rmse: dict[str, np.ndarray]  # for each of PARTS, one value a seed
    by_position: dict[str, tuple[np.ndarray, np.ndarray]]  # squared errors and counts, for PARTS and for "inner"
    inner_bias: Float[np.ndarray, "position target"]
    estimate: Estimate  # of each event, by the fold that hid it or else by the only fold. Its spread is σ
    diverged: list[int]
    unseen: Unseen | None

    @property
    def inner_rmse(self) -> float:
        squares, counts = self.by_position["inner"]
        return float(np.sqrt(math.fsum(squares) / counts.sum())) if counts.any() else np.nan


class _Scored(NamedTuple):
    """A fold's scores on some events."""

    hidden: Hidden
    held: bool
    events: np.ndarray
    score: Score

    def placed_only(self) -> _Scored:
        placed = self.score.placed
        if placed.all():
            return self
        return self._replace(
            events=self.events[placed], score=self.score._replace(by_event=self.score.by_event[placed])
        )


def run_training(dataset: Dataset, settings: TrainSettings) -> Outcome:
    plan = plan_for(dataset, settings)
    data = splits.training_data(dataset, list(plan.rows), settings.split)
    fit = checked_fit(settings.model, data)
    diverged = fit.history.get("diverged", np.zeros(len(plan.rows), bool))
    sound = _sound_seeds(plan, diverged)
    scorer = Scorer(settings.model, fit.params, data.x, data.y)
    checks = inner_checks(dataset, data, plan, scorer, diverged, sound[0])
    if settings.split.inner_folds and not all(plan.inner.values()):
        _log.warning("Too few positions to leave one out in training: the error bars rest on validation events.")
    validation = np.stack([data.validation_mask(seed) for seed in sound], axis=1)
    scored = _score_folds(dataset, plan, scorer, sound, validation)
    for held in {one.held for one in scored}:
        require_placed(np.concatenate([one.score.placed for one in scored if one.held == held]))
    counted = [one.placed_only() for one in scored]
    kept = plan.fits(plan.final, sound)
    return Outcome(
        fit=Fit(runtime.take(fit.params, kept), runtime.take(fit.history, kept)),
        sigma_scale=checks[plan.final].sigma_scale,
        seen=frozenset(range(len(dataset.positions))) - plan.final,
        folds=plan.folds,
        rmse=_rmse(counted, validation, np.isin(plan.seeds, sound)),
        by_position=_by_position(dataset, counted, validation, [checks[hidden] for hidden in plan.folds]),
        inner_bias=bias_by_position(dataset, [checks[hidden] for hidden in plan.folds]),
        estimate=_estimate(scored, checks, every_fold=len(plan.folds) > 1),
        diverged=[seed for seed in plan.seeds if seed not in sound],
        unseen=unseen_events(dataset, plan, checks, scorer, sound[0]),
    )


def _sound_seeds(plan: Plan, diverged: Bool[np.ndarray, " split"]) -> list[int]:
    failed = [seed for seed in plan.seeds if any(diverged[plan.fits(hidden, [seed])].any() for hidden in plan.inner)]
    require(len(failed) < len(plan.seeds), "Training diverged for every seed. Lower trainer.learning_rate.")
    if failed:
        _log.warning("Seed %s diverged, and is left out of the model.", listed(failed))
    return [seed for seed in plan.seeds if seed not in failed]


def _score_folds(
    dataset: Dataset, plan: Plan, scorer: Scorer, seeds: list[int], validation: np.ndarray
) -> list[_Scored]:
    step = -(-len(plan.folds) // _MOST_FOLDS_AN_EVENT)
    jobs = []
    for number, hidden in enumerate(plan.folds):
        some = np.arange(number % step, len(dataset.x), step)
        jobs.append((hidden, False, some[~np.isin(dataset.runs[some], list(hidden))]))
        jobs.append((hidden, True, splits.events_at(dataset, hidden)))
    jobs = [job for job in jobs if len(job[2])]
    scores = scorer([Task(plan.fits(hidden, seeds), events) for hidden, _, events in jobs], validation)
    return [_Scored(*job, score) for job, score in zip(jobs, scores, strict=True)]


def _parts(one: _Scored, sums: np.ndarray) -> np.ndarray:
    """Sums (..., training or validation) as (part, ...)."""
    nothing = np.zeros(len(sums))
    return np.array([nothing, nothing, sums.sum(axis=1)] if one.held else [*sums.T, nothing])


def _counts(validation: Bool[np.ndarray, "event seed"], axis: int) -> np.ndarray:
    chosen = np.count_nonzero(validation, axis=axis)
    return np.stack([validation.shape[axis] - chosen, chosen], axis=1)


def _rmse(scored: list[_Scored], validation: np.ndarray, sound: Bool[np.ndarray, " seed"]) -> dict[str, np.ndarray]:
    squares = sum(_parts(one, one.score.by_seed) for one in scored)
    counts = np.sum([_parts(one, _counts(validation[one.events], axis=0)) for one in scored], axis=0)
    rmse = np.full((len(PARTS), len(sound)), np.nan)
    rmse[:, sound] = np.sqrt(squares / np.where(counts > 0, counts, np.nan))
    return dict(zip(PARTS, rmse, strict=True))


def _by_position(
    dataset: Dataset, scored: list[_Scored], validation: np.ndarray, checks: list[Checks]
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    def summed(events: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(dataset.runs[events], row, len(dataset.positions)) for row in rows])

    seeds = _counts(validation, axis=1)
    squares = np.sum([summed(one.events, _parts(one, one.score.by_event)) for one in scored], axis=0)
    counts = np.sum([summed(one.events, _parts(one, seeds[one.events])) for one in scored], axis=0)
    inner = np.zeros((2, len(dataset.positions)))
    for one in (one for one in checks if one.left_out):
        inner += summed(one.events, np.array([(one.errors**2).sum(axis=1), np.ones(len(one.events))]))
    return dict(zip(PARTS, zip(squares, counts, strict=True), strict=True)) | {"inner": (inner[0], inner[1])}


def _estimate(scored: list[_Scored], checks: dict[Hidden, Checks], *, every_fold: bool) -> Estimate:
    shown = [one for one in scored if one.held or not every_fold]
    estimates = runtime.concatenated(one.score.estimate.scaled(checks[one.hidden].sigma_scale) for one in shown)
    return runtime.take(estimates, np.argsort(np.concatenate([one.events for one in shown])))
