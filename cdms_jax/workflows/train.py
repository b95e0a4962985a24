"""`train`: fit and evaluate a model on a table."""

import inspect
import logging
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cdms_jax import features
from cdms_jax.errors import blame
from cdms_jax.evaluation import splits
from cdms_jax.evaluation.dataset import Dataset, prepare
from cdms_jax.evaluation.intervals import with_intervals
from cdms_jax.evaluation.metrics import metrics_of
from cdms_jax.evaluation.settings import TrainSettings
from cdms_jax.evaluation.training import run_training
from cdms_jax.inference.building import predictions_of, predictor_of
from cdms_jax.inference.clocks import SlipSample
from cdms_jax.inference.trying import trials_of
from cdms_jax.io.journal import Journal, keeping
from cdms_jax.io.labels import LabelsInput
from cdms_jax.io.tables.read import TableSettings
from cdms_jax.models import takes_trainer
from cdms_jax.models.networks.settings import Trainer
from cdms_jax.models.own.probe import probe_of
from cdms_jax.selection.clock_log import ClockLog
from cdms_jax.selection.clocks import Alignment
from cdms_jax.selection.stored import StoredSelection
from cdms_jax.settings import flattened, preset, written_defaults
from cdms_jax.table.channels import require_channels, without_channels
from cdms_jax.table.record import Record
from cdms_jax.workflows.provenance import provenance
from cdms_jax.workflows.run import Run
from cdms_jax.workflows.scan import Origin, Scan, TableInput, open_scan

_log = logging.getLogger(__name__)


class Material(NamedTuple):
    """All that a training needs. It does not hold the scan's table, which is larger than all of this."""

    settings: TrainSettings
    origin: Origin
    dataset: Dataset
    labels: pd.DataFrame  # the table's columns that are not pulse quantities
    record: Record
    clocks: ClockLog | None
    slips: SlipSample | None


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
    return train_on(material_of(open_scan(table, labels=labels), checked))


train.__doc__ = "\n\n".join(
    [
        *(inspect.getdoc(one) or "" for one in (train, TrainSettings, Trainer)),
        "The defaults:",
        "\n".join(f"{name}={value!r}" for name, value in flattened(written_defaults(TrainSettings)).items()),
    ]
)


def material_of(scan: Scan, settings: TrainSettings) -> Material:
    with blame(scan.origin.name):
        require_channels(scan.table, settings.without_channels)
        table = without_channels(scan.table, settings.without_channels)
        alignment = Alignment.of(table) if settings.align_clocks else None
        chosen = settings.model.columns() or settings.features
        dataset = prepare(
            table, chosen, settings.target, waveforms=settings.model.reads_waveforms, lines_kev=settings.lines_kev
        )
        clocks = alignment and _aligned_in_place(dataset, alignment)
        record = replace(_for_any_event(Record.of(scan.table)), left_out=settings.without_channels)
    labels = table[[name for name in table if not features.parse(name)]].copy()
    slips = alignment and SlipSample.of(alignment, dataset)
    return Material(settings, scan.origin, dataset, labels, record, clocks, slips)


def train_on(material: Material, journal: Journal | None = None) -> Run:
    settings = material.settings
    dataset = material.dataset
    origin = material.origin
    with blame(origin.name), keeping(journal):
        outcome = run_training(dataset, settings)
        metrics = with_intervals(metrics_of(dataset, outcome, simulated=material.record.simulated))
        probe = probe_of(settings.model, outcome.fit.params, dataset.x)
    predictor = predictor_of(dataset, outcome, settings.model, material.record)
    if material.slips:
        seen = splits.at(dataset, outcome.seen)
        predictor = replace(predictor, slips=material.slips.policy(dataset, seen, predictor.estimate))
    reading = {} if origin.reading == TableSettings() else {"table": vars(origin.reading)}
    return Run(
        predictor,
        outcome.fit.history | probe,
        settings.to_mapping() | reading,
        metrics,
        provenance(origin.checksums),
        predictions_of(material.labels, dataset, outcome),
        trials_of(material.labels, dataset, outcome, predictor),
        material.clocks,
    )


def _aligned_in_place(dataset: Dataset, alignment: Alignment) -> ClockLog:
    alignment.rewrite(dataset.x, np.flatnonzero(dataset.usable), dataset.names)
    log = ClockLog.of(alignment)
    if alignment.shifts.any() or log.unordered_runs:
        _log.info(log.summary())
    return log


def _for_any_event(record: Record) -> Record:
    """A table that an earlier release selected has bounds that only a source's events meet."""
    selection = StoredSelection.of(record)
    return replace(record, selection=selection.for_any_event().to_stored()) if selection else record


def job_of(origin: Origin, settings: TrainSettings) -> list[Any]:
    """All that a training's result depends on."""
    own_code = [made.code for made in settings.made.values()]
    return [settings.to_mapping(), own_code, vars(origin.reading), list(origin.checksums.values())]
