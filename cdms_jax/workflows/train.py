"""`train`: fit and evaluate a model on a table."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

from cdms_jax.errors import blame, listed
from cdms_jax.evaluation.dataset import prepare
from cdms_jax.evaluation.metrics import metrics_of
from cdms_jax.evaluation.settings import TrainSettings
from cdms_jax.evaluation.training import run_training
from cdms_jax.inference.building import predictions_of, predictor_of
from cdms_jax.io.journal import Journal, keeping
from cdms_jax.io.paths import PathLike, as_paths, checksum
from cdms_jax.io.published import SHA256
from cdms_jax.io.tables.read import TableSettings, tidy_frame
from cdms_jax.table.files import published_scan, read_files
from cdms_jax.table.record import Record
from cdms_jax.workflows.provenance import provenance
from cdms_jax.workflows.run import Run

TableInput: TypeAlias = pd.DataFrame | PathLike | Iterable[PathLike] | None


class Scan(NamedTuple):
    """A tidy table, with its name for messages and its inputs' checksums."""

    table: pd.DataFrame
    name: str
    checksums: Mapping[str, str]
    reading: TableSettings = TableSettings()

    @property
    def is_published(self) -> bool:
        return set(self.checksums.values()) == set(SHA256.values())


def train(table: TableInput = None, **settings: Any) -> Run:
    """Fit and evaluate a model on a table or its files; with neither, on the published scan.

    The settings are those of `cdms train`. A group is a preset's name or a mapping, as in
    `model="dnn2"`, `model={"name": "lasso", "alpha": 1e-3}` or `split={"positions_mm": [-9.988]}`.
    """
    chosen = TrainSettings.from_mapping(settings)
    return train_on(open_scan(table), chosen)


def train_on(scan: Scan, settings: TrainSettings, journal: Journal | None = None) -> Run:
    with blame(scan.name), keeping(journal):
        dataset = prepare(scan.table, settings.model.columns() or settings.features, settings.target)
        outcome = run_training(dataset, settings)
        record = Record.of(scan.table)
    predictor = predictor_of(dataset, outcome, settings.model, record)
    metrics = metrics_of(dataset, outcome, simulated=record.simulated)
    predictions = predictions_of(scan.table, dataset, outcome, predictor)
    stored = settings.to_mapping() | ({} if scan.reading == TableSettings() else {"table": vars(scan.reading)})
    return Run(predictor, outcome.fit.history, stored, metrics, provenance(scan.checksums), predictions)


def job_of(scan: Scan, settings: TrainSettings) -> list[Any]:
    """All that a training's result depends on."""
    return [settings.to_mapping(), vars(scan.reading), list(scan.checksums.values())]


def open_scan(table: TableInput, reading: TableSettings | None = None) -> Scan:
    if isinstance(table, pd.DataFrame):
        with blame("The table"):
            tidy = tidy_frame(table)
        digest = hashlib.sha256()
        for name, values in tidy.select_dtypes("float64").items():
            digest.update(str(name).encode() + values.to_numpy().tobytes())
        return Scan(tidy, "The table", {"DataFrame": digest.hexdigest()})
    if table is None:
        return Scan(published_scan(), "The published scan", SHA256)
    paths, reading = as_paths(table), reading or TableSettings()
    return Scan(read_files(paths, reading), listed(paths, 3), {str(path): checksum(path) for path in paths}, reading)
