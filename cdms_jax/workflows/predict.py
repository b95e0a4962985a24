"""`predict`: positions for tables or raw traces."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cdms_jax import features, progress
from cdms_jax.errors import blame, require
from cdms_jax.extraction import job
from cdms_jax.extraction.source import ExtractSettings, Input
from cdms_jax.flags import Flag
from cdms_jax.inference.predictor import Predictor
from cdms_jax.io.journal import Journal, Notebook, journal_for
from cdms_jax.io.paths import require_distinct
from cdms_jax.io.tables.read import TableSettings, holds_traces, read_chunks, tidy_frame
from cdms_jax.io.tables.write import check_table_output
from cdms_jax.selection import stored
from cdms_jax.settings import plain
from cdms_jax.table.files import record_of_file, write_table
from cdms_jax.table.intake import take_in
from cdms_jax.table.record import Record
from cdms_jax.workflows.extract import as_inputs

_log = logging.getLogger(__name__)


def predict(predictor: Predictor, data: Any, settings: ExtractSettings) -> pd.DataFrame:
    if not isinstance(data, pd.DataFrame):
        return pd.concat(_pieces(predictor, as_inputs(data), settings, TableSettings(), Notebook()), ignore_index=True)
    with blame("The table"):
        require(len(data), "has no rows.")
        return next(_of_table(predictor, [tidy_frame(data)], Record.of(data)))


def predict_to_file(
    predictor: Predictor,
    files: Sequence[Path],
    output: Path,
    settings: ExtractSettings,
    reading: TableSettings,
    *,
    overwrite: bool = False,
) -> int:
    """Predict in bounded memory, and return the number of rows."""
    check_table_output(output, overwrite=overwrite, inputs=files)
    with journal_for(output, plain(settings)) as journal:
        return write_table(_pieces(predictor, files, settings, reading, journal), output, overwrite=overwrite)


def _pieces(
    predictor: Predictor, inputs: Sequence[Input], settings: ExtractSettings, reading: TableSettings, journal: Journal
) -> Iterator[pd.DataFrame]:
    require_distinct([item for item in inputs if isinstance(item, Path)])
    for item in inputs:
        name, rows, reasons = str(item) if isinstance(item, Path) else "traces", 0, Counter[str]()
        with blame(name), progress.task(f"Predicting {name[-40:]}", None) as advance:
            if isinstance(item, Path) and not holds_traces(item, reading.tree or settings.traces.dataset):
                results = _of_table(predictor, read_chunks(item, reading), record_of_file(item))
            else:
                results = (
                    _marked(predictor, piece) for piece in _extraction(predictor, item, settings).pieces(journal)
                )
            for result in results:
                if not {"event", "Row"} & set(result):
                    result.insert(0, "event", rows + np.arange(len(result)))
                if len(inputs) > 1 and "file" not in result:
                    result.insert(0, "file", name)
                rows += len(result)
                reasons += features.reasons_in(result["flags"][result["flags"] != ""])
                advance(len(result))
                yield result
        _log.info("%s: %d predictions; flagged: %s.", Path(name).name, rows, features.tally(reasons))


def _extraction(predictor: Predictor, item: Input, settings: ExtractSettings) -> job.Extraction:
    calibrated = predictor.record.calibration is not None
    require(
        calibrated or not features.uses_calibration(predictor.names),
        "holds raw traces, but the model uses amplitudes whose templates it does not have. Train with features=timing.",
    )
    channels = features.channels_of(
        [*predictor.names, *([features.column(predictor.reference, "r20")] if predictor.reference else [])]
    )
    require(channels, "holds raw traces, but the model was trained on columns that extraction does not make.")
    amplitudes = calibrated and (features.uses_calibration(predictor.names) or predictor.record.selection is not None)
    return job.plan([item], replace(settings, amplitudes=amplitudes), predictor.record, channels)


def _of_table(predictor: Predictor, chunks: Iterable[pd.DataFrame], theirs: Record) -> Iterator[pd.DataFrame]:
    ours = predictor.record
    alike = theirs.templates in (None, ours.templates)
    again = "Extract its traces again with --calibration RUN_DIR, or give the traces themselves."
    require(
        not ours.setup or not theirs.setup or ours.setup.gives_the_times_of(theirs.setup),
        f"was extracted with another low-pass filter than the model's data. {again}",
    )
    require(
        alike or not features.uses_calibration(predictor.names),
        f"its amplitudes come from other templates than the model's. {again}",
    )
    for number, chunk in enumerate(chunks):
        yield _marked(predictor, chunk, may_refuse=number == 0, cuts=alike)


def _marked(predictor: Predictor, table: pd.DataFrame, *, may_refuse: bool = False, cuts: bool = True) -> pd.DataFrame:
    """Predictions, flagged where they fail the training data's cuts. Those keep their positions."""
    selection = predictor.record.selection if cuts else None
    table = stored.with_gains(table, dict(selection)) if selection else table
    intake = take_in(table, predictor.reference, may_refuse=may_refuse)
    result = predictor.predict(intake)
    for name, failed in (stored.failures(table, dict(selection)) if selection else {}).items():
        intake.marks.add(failed, Flag.CUT, name)
    return result.assign(flags=intake.marks.text())
