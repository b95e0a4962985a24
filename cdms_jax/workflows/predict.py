"""`predict`: positions for tables or raw traces."""

import functools
import json
import logging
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
from cdms_jax.inference.predictor import Predictor
from cdms_jax.inference.stream import Stream
from cdms_jax.io.journal import Journal, Notebook, journal_for
from cdms_jax.io.paths import require_distinct
from cdms_jax.io.record import KEY
from cdms_jax.io.tables.read import TableSettings, holds_traces, read_chunks, tidy_frame
from cdms_jax.io.tables.write import check_table_output
from cdms_jax.settings import plain
from cdms_jax.table.files import record_of_file, write_table
from cdms_jax.table.record import FORMAT_VERSION, Record
from cdms_jax.workflows.extract import as_inputs

_log = logging.getLogger(__name__)


def predict(predictor: Predictor, data: Any, settings: ExtractSettings) -> pd.DataFrame:
    if not isinstance(data, pd.DataFrame):
        return pd.concat(pieces(predictor, as_inputs(data), settings, TableSettings(), Notebook()), ignore_index=True)
    with blame("The table"):
        require(len(data), "has no rows.")
        (rows,) = Stream(predictor, "The table", lambda: [tidy_frame(data)], Record.of(data))
    return rows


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
        return write_predictions(pieces(predictor, files, settings, reading, journal), predictor, output, overwrite)


def write_predictions(rows: Iterable[pd.DataFrame], predictor: Predictor, output: Path, overwrite: bool) -> int:
    """A ROOT file, which goes to colleagues without the run folder, also gets the model's record."""

    def with_record(piece: pd.DataFrame) -> pd.DataFrame:
        piece.attrs = {KEY: predictor.record.text or json.dumps({"format_version": FORMAT_VERSION})}
        return piece

    return write_table(
        map(with_record, rows) if output.suffix.lower() == ".root" else rows, output, overwrite=overwrite
    )


def pieces(
    predictor: Predictor, inputs: Sequence[Input], settings: ExtractSettings, reading: TableSettings, journal: Journal
) -> Iterator[pd.DataFrame]:
    """The predictions for all inputs, a piece at a time."""
    require_distinct([item for item in inputs if isinstance(item, Path)])
    for item in inputs:
        name = str(item) if isinstance(item, Path) else "traces"
        count = 0
        with blame(name), progress.task(f"Predicting {name[-40:]}", None) as advance:
            if isinstance(item, Path) and not holds_traces(item, reading.tree or settings.traces.dataset):
                stream = Stream(predictor, name, functools.partial(read_chunks, item, reading), record_of_file(item))
            else:
                extraction = _extraction(predictor, item, settings)
                stream = Stream(predictor, name, functools.partial(extraction.pieces, journal), extraction.record)
            for rows in stream:
                if not {"event", "Row"} & set(rows):
                    rows.insert(0, "event", count + np.arange(len(rows)))
                if len(inputs) > 1 and "file" not in rows:
                    rows.insert(0, "file", name)
                count += len(rows)
                advance(len(rows))
                yield rows
        _log.info("%s: %d predictions; flagged: %s.", Path(name).name, count, features.tally(stream.reasons))


def _extraction(predictor: Predictor, item: Input, settings: ExtractSettings) -> job.Extraction:
    calibrated = predictor.record.calibration is not None
    require(
        calibrated or not features.uses_calibration(predictor.required),
        "holds raw traces, but the model uses amplitudes whose templates it does not have. Train with features=timing.",
    )
    channels = features.channels_of(
        [*predictor.names, *([features.column(predictor.reference, "r20")] if predictor.reference else [])]
    )
    require(channels, "holds raw traces, but the model was trained on columns that extraction does not make.")
    amplitudes = calibrated and (features.uses_calibration(predictor.names) or predictor.record.selection is not None)
    return job.plan([item], replace(settings, amplitudes=amplitudes), predictor.record, channels)
