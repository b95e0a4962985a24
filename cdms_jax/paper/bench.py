"""What the analyses share: the scan in each feature set, its splits, and the table of results."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cdms_jax.errors import require
from cdms_jax.evaluation import splits
from cdms_jax.evaluation.dataset import Dataset, prepare
from cdms_jax.evaluation.linear import linear_rmse
from cdms_jax.evaluation.settings import TrainSettings
from cdms_jax.evaluation.training import PART_NAMES, PARTS, Outcome, run_training
from cdms_jax.features import FEATURE_SETS
from cdms_jax.io.journal import Journal, keeping
from cdms_jax.models.data import TrainingData
from cdms_jax.paper.settings import StudySettings
from cdms_jax.selection.clocks import Alignment
from cdms_jax.settings import plain
from cdms_jax.table.derived import MissingColumnsError


class Trial(NamedTuple):
    dataset: Dataset
    outcome: Outcome
    settings: TrainSettings

    @property
    def held(self) -> np.ndarray:
        return splits.at(self.dataset, frozenset().union(*self.outcome.folds))


class Bench:
    def __init__(self, table: pd.DataFrame, settings: StudySettings, journal: Journal | None) -> None:
        self.table = table
        self.settings = settings
        self._journal = journal
        self.rows: list[dict[str, Any]] = []
        self.skipped: list[str] = []
        self._target = (settings.target,) if settings.target else None
        self.datasets = {
            name: dataset for name in FEATURE_SETS if (dataset := self._prepared(name, f"The feature set {name}"))
        }
        require(self.datasets, f"gives none of the feature sets. {' '.join(self.skipped[:1])}")
        self.simplest = next(iter(self.datasets))
        self.best = "timing" if "timing" in self.datasets else next(iter(self.datasets))
        self.hidden = functools.cache(lambda name: splits.outer_folds(self.datasets[name], settings.split)[0])
        require(self.hidden(self.best), "The study needs held-out positions, and split.positions_mm is empty.")
        self.data = functools.cache(self._data)

    def held(self, name: str) -> np.ndarray:
        return splits.at(self.datasets[name], self.hidden(name))

    @functools.cached_property
    def alignment(self) -> Alignment | None:
        return Alignment.of(self.table)

    def train(self, label: str, features: str | tuple[str, ...], **values: Any) -> Trial | None:
        """None, with a note, where the table lacks the columns."""
        dataset = self.datasets[features] if isinstance(features, str) else self._prepared(features, label)
        return None if dataset is None else self.trial(label, dataset, **values)

    def trial(self, label: str, dataset: Dataset, **values: Any) -> Trial:
        """Error bars are not needed here, so there are no inner folds."""
        split = plain(self.settings.split) | {"inner_folds": 0} | values.pop("split", {})
        settings = TrainSettings.from_mapping({"seeds": self.settings.seeds, **values, "split": split})
        journal = self._journal and Journal(self._journal.folder / label)
        with keeping(journal):
            return Trial(dataset, run_training(dataset, settings), settings)

    def aligned(self, dataset: Dataset) -> Dataset:
        x = dataset.x.copy()
        if self.alignment:
            self.alignment.rewrite(x, np.flatnonzero(dataset.usable), dataset.names)
        return replace(dataset, x=x)

    def linear_rmse(self, name: str, weights: np.ndarray) -> dict[str, np.ndarray]:
        """For each part, (split, variant), of standardised weights (split, variant, feature)."""
        data = self.data(name)
        moments = data.moments
        slopes = weights / moments.scale[:, None]
        offsets = moments.target_mean - np.einsum("svf,sf->sv", slopes, moments.mean)
        validation = np.array([data.validation_mask(seed) for seed in data.seeds])
        return dict(zip(PARTS, linear_rmse(data.x, data.y, slopes, offsets, validation, self.held(name)), strict=True))

    def note(
        self, analysis: str, features: str, model: str, quantity: str, values: Sequence[float] | np.ndarray | float
    ) -> None:
        """A row of the results: the median over seeds, and their range."""
        seeds = np.ravel(values).astype(float)
        spread = {"lowest": np.nanmin(seeds), "highest": np.nanmax(seeds)} if len(seeds) > 1 else {}
        key = {"analysis": analysis, "features": features, "model": model, "quantity": quantity}
        self.rows.append(key | {"ours": np.nanmedian(seeds), **spread, "seeds": len(seeds)})

    def note_rmse(self, analysis: str, features: str, model: str, rmse: dict[str, np.ndarray]) -> None:
        for part, values in rmse.items():
            self.note(analysis, features, model, f"{PART_NAMES[part]} RMSE (mm)", values)

    def _prepared(self, features: str | tuple[str, ...], label: str) -> Dataset | None:
        try:
            dataset = prepare(self.table, features, self._target)
        except MissingColumnsError as error:
            self.skipped.append(f"{label} is left out: the table {error}")
            return None
        require(
            len(dataset.targets) == 1,
            f"has the coordinates {', '.join(dataset.targets)}, and the study takes one. Choose it with target=.",
        )
        return self.aligned(dataset) if self.settings.align_clocks else dataset

    def _data(self, name: str) -> TrainingData:
        jobs = [splits.Job(self.hidden(name), seed) for seed in range(self.settings.seeds)]
        return splits.training_data(self.datasets[name], jobs, self.settings.split)
