"""`extract`: waveforms to a feature table."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cdms_jax.errors import CdmsError, require
from cdms_jax.extraction import job
from cdms_jax.extraction.identity import labels_of
from cdms_jax.extraction.source import ExtractSettings, Input
from cdms_jax.io.journal import Journal, Notebook, journal_for
from cdms_jax.io.labels import Labels, LabelsInput
from cdms_jax.io.paths import PathLike, as_path, as_paths
from cdms_jax.io.tables.read import TableSettings, is_parquet, is_root, read_chunks
from cdms_jax.io.tables.write import check_table_output
from cdms_jax.pulses.calibration import Calibration
from cdms_jax.settings import build, plain, preset
from cdms_jax.table.files import record_of_file, write_table
from cdms_jax.table.record import MIXED, Record

TraceInput = Any  # an array (events, channels, samples), a path, or several paths
type Earlier = pd.DataFrame | PathLike  # a table, a table's file, or a run folder


def extract(
    traces: TraceInput,
    *,
    sample_rate_hz: float | None = None,
    channels: str | Iterable[str] | None = None,
    pretrigger_samples: int | None = None,
    amplitudes: bool = True,
    labels: LabelsInput | None = None,
    calibration: Earlier | None = None,
    detector: str | Mapping[str, Any] | None = None,
    pulses: Mapping[str, Any] | None = None,
    reading: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Measure every trace, and return one row an event.

    `traces` is an array (events, channels, samples), a file, or several files. `labels` is a table of
    file (or series), position and time. `calibration` is an earlier table or run whose templates and settings
    are reused. `detector` (or the name of a preset), `pulses` and `reading` hold the settings that
    the command line calls `detector.*`, `pulses.*` and `traces.*`.
    """
    settings = extract_settings(
        detector, channels, sample_rate_hz, pretrigger_samples, traces=reading, pulses=pulses, amplitudes=amplitudes
    )
    inputs = as_inputs(traces)
    per_file = _labels(labels, inputs, settings)
    return pd.concat(_plan(inputs, settings, calibration).pieces(Notebook(), per_file), ignore_index=True)


def extract_to_file(
    files: Sequence[Path],
    output: Path,
    settings: ExtractSettings,
    *,
    labels: Path | None = None,
    calibration: Path | None = None,
    overwrite: bool = False,
    launch: Callable[[job.Extraction, Journal], None] | None = None,
) -> int:
    """Extract in bounded memory, going on from where an earlier call stopped.

    `launch` may measure the files elsewhere, into the journal, before the table is put together here.
    """
    check_table_output(output, overwrite=overwrite, inputs=[*files, *filter(None, (labels, calibration))])
    per_file = _labels(labels, files, settings)
    extraction = _plan(files, settings, calibration)
    with journal_for(output, plain(settings), keep=launch is not None) as journal:
        if launch:
            launch(extraction, journal)
        return write_table(extraction.pieces(journal, per_file), output, overwrite=overwrite)


def calibration_of(earlier: Earlier) -> Calibration:
    """The templates and noise spectra kept with a table or a run."""
    return Calibration.from_record(dict(record_with_calibration(earlier).calibration or {}))


def record_with_calibration(earlier: Earlier) -> Record:
    record = _record_of(earlier)
    name = "The table" if isinstance(earlier, pd.DataFrame) else f"{earlier}:"
    require(record.templates != MIXED, f"{name} joins rows of different calibrations. Use one of its parts.")
    require(
        not record.lost_calibration,
        f"{name} has lost the templates that its rows were measured with. Use the file as `cdms extract` wrote it; "
        "a CSV needs its own .cdms.json file beside it.",
    )
    require(record.calibration, f"{name} holds no calibration. Use a table that `cdms extract` made with amplitudes.")
    return record


def _record_of(earlier: Earlier) -> Record:
    if isinstance(earlier, pd.DataFrame):
        return Record.of(earlier)
    path = as_path(earlier)
    if path.is_dir():
        from cdms_jax.inference.checkpoint import read_record

        return read_record(path)
    return record_of_file(path, None if is_parquet(path) or is_root(path) else _first_rows(path))


def _first_rows(path: Path) -> pd.DataFrame | None:
    """Their stamps show whether the record beside a CSV is its own. A file may also be kept for that record alone."""
    with suppress(CdmsError):
        return next(read_chunks(path, TableSettings()))
    return None


def extract_settings(
    detector: str | Mapping[str, Any] | None,
    channels: str | Iterable[str] | None,
    sample_rate_hz: float | None,
    pretrigger_samples: int | None,
    **others: Any,
) -> ExtractSettings:
    if isinstance(channels, str):
        channels = re.split(r"[,\s]+", channels.strip()) if re.search(r"[,\s\d]", channels) else list(channels)
    given = {"channels": channels, "sample_rate_hz": sample_rate_hz, "pretrigger_samples": pretrigger_samples}
    layout = preset("detector", detector) | {name: value for name, value in given.items() if value is not None}
    return build(ExtractSettings, {"detector": layout, **others})


def as_inputs(traces: TraceInput) -> list[Input]:
    first = traces[0] if isinstance(traces, list | tuple) and traces else traces
    if isinstance(first, str | os.PathLike):
        return list(as_paths(traces))
    try:
        return [np.asarray(traces)]
    except ValueError as error:
        raise CdmsError("traces: must all have one length.") from error


def _plan(inputs: Sequence[Input], settings: ExtractSettings, calibration: Earlier | None) -> job.Extraction:
    return job.plan(inputs, settings, None if calibration is None else record_with_calibration(calibration))


def _labels(
    labels: LabelsInput | None, inputs: Sequence[Input], settings: ExtractSettings
) -> list[dict[str, float]] | None:
    if labels is None:
        return None
    files = [item for item in inputs if isinstance(item, Path)]
    require(files, "Labels belong to files. For an array, add a column y to the table.")
    return labels_of(files, Labels(labels), settings.traces)
