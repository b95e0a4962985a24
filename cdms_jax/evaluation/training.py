"""Fit a model on every fold and seed at once, score it, and size its error bars on left-out positions."""

import logging
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cdms_jax import runtime
from cdms_jax.errors import listed, require
from cdms_jax.evaluation import splits
from cdms_jax.evaluation.dataset import Dataset
from cdms_jax.evaluation.settings import TrainSettings
from cdms_jax.evaluation.splits import Hidden, Job
from cdms_jax.inference.applying import in_chunks, seeds_kernel
from cdms_jax.inference.predictor import Predictor, fit_novelty
from cdms_jax.models.base import Fit, Model
from cdms_jax.models.data import TrainingData
from cdms_jax.table.record import Record

PART_NAMES = {"train": "training", "validation": "validation", "held_out": "held-out"}
PARTS = tuple(PART_NAMES)

_log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    predictor: Predictor
    history: dict[str, np.ndarray]  # of the predictor's seeds
    seen: Hidden  # the positions that the predictor was fitted to
    folds: list[Hidden]
    rmse: dict[str, np.ndarray]  # for each of PARTS, one value a seed
    inner_rmse: float
    # For each usable event: from the fold that hid it, or else from the only fold.
    position: np.ndarray
    sigma: np.ndarray
    unusual: np.ndarray
    diverged: list[int]


def run_training(dataset: Dataset, settings: TrainSettings, record: Record) -> Outcome:
    seeds = range(settings.first_seed, settings.first_seed + settings.seeds)
    folds = splits.outer_folds(dataset, settings.split)
    final = frozenset() if settings.refit or settings.split.kind == "leave_one_out" else folds[0]
    inner = {hidden: splits.inner_folds(dataset, hidden, settings.split) for hidden in (*folds, final)}
    jobs = [Job(hidden, seed) for hidden in inner for seed in seeds]
    jobs += [Job(hidden | more, seeds[0]) for hidden, extras in inner.items() for more in extras]
    rows = {job: row for row, job in enumerate(dict.fromkeys(jobs))}
    data = splits.training_data(dataset, list(rows), settings.split)
    fits = _Fits(settings.model, dataset, data, settings.model.fit(data), rows)

    diverged = [seed for seed in seeds if any(fits.diverged(Job(hidden, seed)) for hidden in inner)]
    sound = [seed for seed in seeds if seed not in diverged]
    require(sound, "Training diverged for every seed. Lower trainer.learning_rate.")
    if diverged:
        _log.warning("Seed %s diverged, and is left out of the model.", listed(diverged))
    if settings.split.inner_folds and not all(inner.values()):
        _log.warning(
            "Too few positions to leave one out in training: "
            "the error bars rest on validation events, and are too small."
        )

    squares, counts = np.zeros((len(PARTS), len(sound))), np.zeros((len(PARTS), len(sound)))
    position, sigma, unusual = (np.empty(dataset.y.shape), np.empty(dataset.y.shape), np.empty(len(dataset.y), bool))
    inner_errors = []
    for hidden, extras in inner.items():
        chosen, held = [rows[Job(hidden, seed)] for seed in sound], splits.at(dataset, hidden)
        checks = [
            (rows[job], splits.at(dataset, more))
            for more in extras
            if not fits.diverged(job := Job(hidden | more, seeds[0]))
        ]
        errors, spreads = fits.errors(checks or [(chosen[0], data.validation[chosen[0]])])
        predictor = Predictor(
            settings.model,
            dataset.names,
            dataset.reference,
            dataset.targets,
            runtime.take(fits.fit.params, chosen),
            sigma_scale(errors, spreads),
            fit_novelty(dataset.x, np.flatnonzero(~held)),
            record,
        )
        if hidden == final:
            kept, history = predictor, runtime.take(fits.fit.history, chosen)
        if hidden in folds:
            square, count = fits.squared_errors(chosen, held)
            squares, counts = squares + square, counts + count
            shown = held if len(folds) > 1 else slice(None)
            position[shown], sigma[shown], unusual[shown] = predictor.estimate(dataset.x[shown])
            inner_errors += [(errors**2).sum(axis=1)] if checks else []

    rmse = np.full((len(PARTS), len(seeds)), np.nan)
    rmse[:, np.isin(seeds, sound)] = np.sqrt(squares / np.where(counts > 0, counts, np.nan))
    inner_rmse = float(np.sqrt(np.concatenate(inner_errors).mean())) if inner_errors else np.nan
    seen = frozenset(range(len(dataset.positions))) - final
    return Outcome(
        kept, history, seen, folds, dict(zip(PARTS, rmse, strict=True)), inner_rmse, position, sigma, unusual, diverged
    )


def sigma_scale(errors: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """The factor on a model's spread that best gives 68.3 % within one σ and 95.4 % within two."""
    one, two = np.quantile(np.nan_to_num(np.abs(errors / spreads), nan=1e30, posinf=1e30), (0.6827, 0.9545), axis=0)
    return np.sqrt(one * two / 2)


@dataclass(frozen=True)
class _Fits:
    model: Model
    dataset: Dataset
    data: TrainingData
    fit: Fit
    rows: dict[Job, int]

    def diverged(self, job: Job) -> bool:
        return "diverged" in self.fit.history and bool(self.fit.history["diverged"][self.rows[job]])

    def _apply(self, rows: list[int], x: np.ndarray) -> Any:
        return in_chunks(seeds_kernel(self.model.for_prediction()), runtime.take(self.fit.params, rows), x)

    def errors(self, checks: list[tuple[int, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
        """The errors and spreads of single fits, each on its own events."""
        return runtime.concatenated(
            (estimate.position[:, 0] - truth[part], estimate.spread)
            for row, events in checks
            for truth in [self.dataset.y[events]]
            for part, estimate in self._apply([row], self.dataset.x[events])
        )

    def squared_errors(self, rows: list[int], held: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Sums and counts, (part, seed)."""
        squares, counts = np.zeros((len(PARTS), len(rows))), np.zeros((len(PARTS), len(rows)))
        for part, estimate in self._apply(rows, self.dataset.x):
            errors = ((estimate.position - self.dataset.y[part, None]) ** 2).sum(axis=2).T
            masks = np.stack(
                np.broadcast_arrays(self.data.train[rows, part], self.data.validation[rows, part], held[part])
            )
            squares += np.where(masks, errors, 0).sum(axis=2)
            counts += masks.sum(axis=2)
        return squares, counts
