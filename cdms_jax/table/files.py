"""Whole tables to and from files, with their records."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from cdms_jax.errors import blame, listed, require
from cdms_jax.features import is_number, is_time
from cdms_jax.io.labels import Labels, LabelsInput
from cdms_jax.io.paths import PathLike, as_path, as_paths, require_distinct
from cdms_jax.io.published import published_files
from cdms_jax.io.tables.read import TableSettings, read_record, read_whole
from cdms_jax.io.tables.write import write_pieces
from cdms_jax.table.labelling import labelled_files
from cdms_jax.table.record import Record, joined, stamp_columns

_ROWS_TO_COMPARE = 3
_CORRECTIONS = ("gain", "shift")


def read_table(
    paths: PathLike | Iterable[PathLike],
    *,
    time_unit: str = "s",
    tree: str | None = None,
    labels: LabelsInput | None = None,
) -> pd.DataFrame:
    """Read one feature table, or join several, with the published names and times in seconds.

    Takes CSV, TSV and `TTree::Scan` text (also gzipped), Parquet and ROOT, with CDMSBats' RQ files. The
    collaboration's −999999 and its failed walks become NaN. The table keeps its record of how it was extracted and
    selected. `labels` gives positions by file or series.
    """
    return read_files(as_paths(paths), TableSettings(time_unit, tree), labels)


def read_files(files: list[Path], settings: TableSettings, labels: LabelsInput | None = None) -> pd.DataFrame:
    require(files, "No table was given.")
    require_distinct(files)
    parts = {path: read_whole(path, settings) for path in files}
    _require_different_events(parts)
    if labels is not None:
        parts = labelled_files(parts, Labels(labels))
    _require_same_columns(parts)
    records = [record_of_file(path, part) for path, part in parts.items()]
    with blame(listed(files, 3)):
        record = joined(records)
    if len(files) == 1:
        return record.attach(parts[files[0]])
    named = (part if "file" in part else part.assign(file=str(path)) for path, part in parts.items())
    return record.attach(pd.concat([part.drop(columns=stamp_columns(part)) for part in named], ignore_index=True))


def record_of_file(path: Path, rows: pd.DataFrame | None = None) -> Record:
    """The record stored with a file. The stamps of its rows beat it, as another program may have rewritten those."""
    with blame(path):
        stored = Record.from_text(read_record(path))
        stored.remember()
        return Record.of(rows) if rows is not None and stamp_columns(rows) else stored


def write_table(table: pd.DataFrame | Iterable[pd.DataFrame], path: PathLike, *, overwrite: bool = False) -> int:
    """Write a table, or its pieces in turn, and return the number of rows.

    The file appears whole or not at all. The table's record goes into the file's metadata, or into a JSON
    file beside a CSV.
    """
    pieces = [table] if isinstance(table, pd.DataFrame) else table
    return write_pieces(_with_records(pieces), as_path(path), overwrite=overwrite)


def published_scan() -> pd.DataFrame:
    """The paper's 7151 events, from `CDMS_DATA_DIR` or else downloaded once into the user's cache."""
    return read_table(published_files()).drop(columns="file")


def _with_records(pieces: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    for piece in map(_with_index_columns, pieces):
        lost = stamp_columns(piece) and not piece.attrs
        yield Record.of(piece).attach(piece) if lost else piece


def _with_index_columns(piece: pd.DataFrame) -> pd.DataFrame:
    """An index with a name holds data. One without only numbers the rows."""
    require(isinstance(piece, pd.DataFrame), f"The table must be a DataFrame, but holds {type(piece).__name__}.")
    named = [name for name in piece.index.names if name is not None and name not in piece]
    return piece.reset_index(named) if named else piece


def _require_different_events(parts: dict[Path, pd.DataFrame]) -> None:
    seen: dict[tuple[int, bytes], Path] = {}
    for path, part in parts.items():
        times = part.iloc[:_ROWS_TO_COMPARE][sorted(filter(is_time, part))].to_numpy(np.float32)
        if np.nan_to_num(times).any():
            twin = seen.setdefault((len(part), times.tobytes()), path)
            require(twin is path, f"{path}: holds the same events as {twin}, which would count twice. Give them once.")


def _require_same_columns(parts: dict[Path, pd.DataFrame]) -> None:
    (first_path, first), *others = parts.items()
    for path, part in others:
        # A selected table has corrections only if it needed them.
        numbers = filter(is_number, set(part) ^ set(first))
        differing = sorted(name for name in numbers if not name.endswith(_CORRECTIONS))
        require(not differing, f"{path}: and {first_path} do not both have the columns {listed(differing)}.")
