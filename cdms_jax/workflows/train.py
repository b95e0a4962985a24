"""`train`: fit and evaluate a model on a table."""

import hashlib
import inspect
import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from cdms_jax.errors import blame, listed, require
from cdms_jax.evaluation import splits
from cdms_jax.evaluation.dataset import Dataset, prepare
from cdms_jax.evaluation.intervals import with_intervals
from cdms_jax.evaluation.metrics import metrics_of
from cdms_jax.evaluation.settings import TrainSettings
from cdms_jax.evaluation.training import run_training
from cdms_jax.features import TARGETS
from cdms_jax.inference.building import predictions_of, predictor_of
from cdms_jax.inference.clocks import fit_policy
from cdms_jax.inference.trying import trials_of
from cdms_jax.io.journal import Journal, keeping
from cdms_jax.io.labels import LabelsInput
from cdms_jax.io.paths import PathLike, as_path, as_paths, checksum
from cdms_jax.io.published import SHA256
from cdms_jax.io.tables.read import TableSettings, tidy_frame
from cdms_jax.models import takes_trainer
from cdms_jax.models.networks.settings import Trainer
from cdms_jax.models.own.loading import probe_of
from cdms_jax.selection.clock_log import ClockLog
from cdms_jax.selection.clocks import Alignment
from cdms_jax.selection.stored import StoredSelection
from cdms_jax.settings import flattened, preset, written_defaults
from cdms_jax.table.channels import require_channels, without_channels
from cdms_jax.table.files import published_scan, read_files
from cdms_jax.table.labelling import labelled
from cdms_jax.table.record import Record
from cdms_jax.workflows.provenance import provenance
from cdms_jax.workflows.run import Run

TableInput: TypeAlias = pd.DataFrame | PathLike | Iterable[PathLike] | None

_log = logging.getLogger(__name__)


class Scan(NamedTuple):
    """A tidy table, with its name for messages and its inputs' checksums."""

    table: pd.DataFrame
    name: str
    checksums: Mapping[str, str]
    reading: TableSettings = TableSettings()

    @property
    def is_published(self) -> bool:
        return set(self.checksums.values()) == set(SHA256.values())


def train(
    table: TableInput = None, settings: TrainSettings | None = None, *, labels: LabelsInput | None = None, **chosen: Any
) -> Run:
    """Fit and evaluate a model on a table or its files; with neither, on the published scan.

    `labels` gives positions by file or series. Settings are keywords, on top of any `settings` object.
    """
    values = preset("settings", settings)
    if "model" in chosen and not takes_trainer(chosen["model"]):
        values.pop("trainer", None)
    checked = TrainSettings.from_mapping(values | chosen)
    return train_on(open_scan(table, labels=labels), checked)


train.__doc__ = "\n\n".join(
    [
        *(inspect.getdoc(one) or "" for one in (train, TrainSettings, Trainer)),
        "The defaults:",
        "\n".join(f"{name}={value!r}" for name, value in flattened(written_defaults(TrainSettings)).items()),
    ]
)


def train_on(scan: Scan, settings: TrainSettings, journal: Journal | None = None) -> Run:
    with blame(scan.name), keeping(journal):
        require_channels(scan.table, settings.without_channels)
        table = without_channels(scan.table, settings.without_channels)
        chosen = settings.model.columns() or settings.features
        dataset = prepare(
            table, chosen, settings.target, waveforms=settings.model.reads_waveforms, lines_kev=settings.lines_kev
        )
        alignment = Alignment.of(table) if settings.align_clocks else None
        clocks = _aligned_in_place(dataset, alignment) if alignment else None
        outcome = run_training(dataset, settings)
        record = replace(_for_any_event(Record.of(scan.table)), left_out=settings.without_channels)
    predictor = predictor_of(dataset, outcome, settings.model, record)
    if alignment:
        seen = splits.at(dataset, outcome.seen)
        predictor = replace(predictor, slips=fit_policy(alignment, dataset, seen, predictor.estimate))
    metrics = with_intervals(metrics_of(dataset, outcome, simulated=record.simulated))
    history = outcome.fit.history | probe_of(settings.model, outcome.fit.params, dataset.x)
    predictions = predictions_of(table, dataset, outcome)
    trials = trials_of(table, dataset, outcome, predictor)
    stored = settings.to_mapping() | ({} if scan.reading == TableSettings() else {"table": vars(scan.reading)})
    return Run(predictor, history, stored, metrics, provenance(scan.checksums), predictions, trials, clocks)


def _aligned_in_place(dataset: Dataset, alignment: Alignment) -> ClockLog:
    alignment.rewrite(dataset.x, np.flatnonzero(dataset.usable), dataset.names)
    log = ClockLog.of(alignment)
    if alignment.shifts.any():
        _log.info(log.summary())
    return log


def _for_any_event(record: Record) -> Record:
    """A table that an earlier release selected has bounds that only a source's events meet."""
    selection = StoredSelection.of(record)
    return replace(record, selection=selection.for_any_event().to_stored()) if selection else record


def job_of(scan: Scan, settings: TrainSettings) -> list[Any]:
    """All that a training's result depends on."""
    own_code = [made.code for made in settings.made.values()]
    return [settings.to_mapping(), own_code, vars(scan.reading), list(scan.checksums.values())]


def open_scan(table: TableInput, reading: TableSettings | None = None, labels: LabelsInput | None = None) -> Scan:
    if isinstance(table, pd.DataFrame):
        with blame("The table"):
            tidy = labelled(tidy_frame(table), labels)
        return Scan(tidy, "The table", {"DataFrame": _checksum_of(tidy)})
    if table is None:
        require(labels is None, "Labels were given, but no table.")
        return Scan(published_scan(), "The published scan", SHA256)
    paths = as_paths(table)
    reading = reading or TableSettings()
    tidy = read_files(paths, reading, labels)
    checksums = {str(path): checksum(path) for path in paths}
    if isinstance(labels, pd.DataFrame):
        checksums["labels"] = _checksum_of(tidy[tidy.columns.intersection(TARGETS)])
    elif labels is not None:
        checksums[str(labels)] = checksum(as_path(labels))
    return Scan(tidy, listed(paths, 3), checksums, reading)


def _checksum_of(table: pd.DataFrame) -> str:
    digest = hashlib.sha256()
    for name, values in table.select_dtypes("float64").items():
        digest.update(str(name).encode() + values.to_numpy().tobytes())
    return digest.hexdigest()
