"""Feature tables of every format, brought to one spelling, one set of types and one unit of time."""

import csv
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cdms_jax.errors import CdmsError, blame, listed, require
from cdms_jax.features import STAMP, canonical_names, is_number, is_time
from cdms_jax.io import record
from cdms_jax.io.paths import require_file
from cdms_jax.io.root_tree import open_tree
from cdms_jax.io.tables import delimited
from cdms_jax.io.traces import is_trace_file
from cdms_jax.settings import require_choice

SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_MISSING_MARK = -999999.0
_NO_VALUE = pa.array(["", "na", "n/a", "#n/a", "null", "none", "#num!", "#value!", "#div/0!"])
_MOST_COLUMNS = 5000
_CHUNK_VALUES = 2**21
_READ_ERRORS = (OSError, EOFError, ValueError, zlib.error, csv.Error, pa.ArrowException)


@dataclass(frozen=True)
class TableSettings:
    time_unit: str = "s"  # of the pulse times in the file
    tree: str | None = None  # in a ROOT file that holds several

    def __post_init__(self) -> None:
        require_choice(self.time_unit, "table.time_unit", SECONDS)


def read_whole(path: Path, settings: TableSettings) -> pd.DataFrame:
    """One file's table. A text column that holds only numbers becomes numbers."""
    table = pd.concat(read_chunks(path, settings), ignore_index=True)
    for name in table.columns.difference(["flags", "cuts", "file", STAMP]):
        if pd.api.types.is_string_dtype(table[name]):
            table[name] = _as_numbers_if_all_are(table[name])
    return table


def read_chunks(path: Path, settings: TableSettings) -> Iterator[pd.DataFrame]:
    """A table in pieces of bounded size. In a text file, columns that are not ours stay text."""
    require_file(path)
    rows = 0
    with blame(path, *_READ_ERRORS):
        for chunk in _raw_chunks(path, settings):
            rows += len(chunk)
            yield _tidy(chunk, SECONDS[settings.time_unit])
        require(rows, "has no rows.")


def read_record(path: Path) -> bytes | None:
    """The text of the record that was saved with a table."""
    require_file(path)
    with blame(path, *_READ_ERRORS):
        if is_parquet(path):
            import pyarrow.parquet

            with path.open("rb") as file:
                return (pyarrow.parquet.read_schema(file).metadata or {}).get(record.KEY.encode())
        return record.sidecar(path).read_bytes() if record.sidecar(path).is_file() else None


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def tidy_frame(table: pd.DataFrame) -> pd.DataFrame:
    """A caller's DataFrame, in the form that `read_table` gives. The original is not changed."""
    require(isinstance(table, pd.DataFrame), f"The table must be a DataFrame, not {type(table).__name__}.")
    table = table.set_axis(_distinct(canonical_names(table.columns)), axis=1)
    for name in filter(is_number, table.columns):
        if table[name].dtype != np.float64 or _is_marked(table[name].to_numpy()).any():
            table[name] = numbers_in(table[name])
    return table


def numbers_in(column: pd.Series) -> np.ndarray:
    """A column as float64, with NaN for whatever marks a missing value."""
    plain = column if pd.api.types.is_numeric_dtype(column) else column.astype("string")
    return _numbers(str(column.name), pa.chunked_array([pa.array(plain)]))


def _raw_chunks(path: Path, settings: TableSettings) -> Iterator[pa.Table]:
    suffix = path.suffix.lower()
    if is_parquet(path):
        import pyarrow.parquet

        with path.open("rb") as stream:
            file = pyarrow.parquet.ParquetFile(stream, pre_buffer=False, buffer_size=2**18)
            batches = file.iter_batches(1 + _CHUNK_VALUES // max(1, len(file.schema_arrow)))
            yield from (pa.Table.from_batches([batch]) for batch in batches)
    elif suffix == ".root":
        with open_tree(path, settings.tree, "table.tree") as (tree, types):
            names = [name for name, kind in types.items() if not kind.shape]
            require(names, "its tree has no branch of single numbers.")
            step = 1 + _CHUNK_VALUES // len(names)
            yield from map(pa.table, tree.iterate(filter_name=names, step_size=step, library="np"))
    else:
        require(not is_trace_file(path), "holds traces, not a table. Make a table of it with `cdms extract`.")
        require(suffix not in (".xlsx", ".xls", ".ods"), "is a workbook. Save the sheet as CSV.")
        yield from delimited.read_chunks(path)


def _tidy(chunk: pa.Table, seconds: float) -> pd.DataFrame:
    require(chunk.num_columns <= _MOST_COLUMNS, f"has {chunk.num_columns} columns; the limit is {_MOST_COLUMNS}.")
    names = canonical_names(chunk.column_names)
    unnamed = [bool(re.fullmatch(r"|Unnamed: \d+|__index_level_\d+__", name)) for name in names]
    _distinct([name for name, skip in zip(names, unnamed, strict=True) if not skip])
    columns = {}
    for name, values, skip in zip(names, chunk.columns, unnamed, strict=True):
        if is_number(name):
            numbers = _numbers(name, values)
            columns[name] = numbers * seconds if seconds != 1 and is_time(name) else numbers
        elif not skip:
            text = pa.types.is_string(values.type)
            column = (pc.replace_substring_regex(values, r"^'([=+\-@\t\r])", r"\1") if text else values).to_pandas()
            columns[name] = _as_numbers_if_all_are(column) if text and name in ("event", "Row", "time") else column
    return pd.DataFrame(columns)


def _distinct(names: list[str]) -> list[str]:
    twice = [name for name, count in Counter(names).items() if count > 1]
    require(not twice, f"has more than one column for {listed(twice)}.")
    return names


def _numbers(name: str, values: pa.ChunkedArray) -> np.ndarray:
    try:
        numbers = values.cast(pa.float64(), safe=False)
    except pa.ArrowInvalid:
        text = pc.utf8_lower(pc.utf8_trim(values, ' \t"\u00a0'))
        text = pc.replace_substring(pc.replace_substring(text, ",", "."), "−", "-")
        try:
            numbers = pc.if_else(pc.is_in(text, _NO_VALUE.cast(text.type)), None, text).cast(pa.float64())
        except pa.ArrowInvalid as error:
            found = re.search(r"'.{0,40}?'", str(error))
            raise CdmsError(f"the column {name} holds {found[0] if found else 'text'}, which is no number.") from error
    result = numbers.to_numpy()
    marked = _is_marked(result)
    return np.where(marked, np.nan, result) if marked.any() else result


def _is_marked(values: np.ndarray) -> np.ndarray:
    """Saved with few digits, the mark becomes −1e6."""
    return (values == _MISSING_MARK) | (values == -1e6)


def _as_numbers_if_all_are(column: pd.Series) -> pd.Series:
    """Identifiers such as 007 stay text."""
    text = pc.utf8_trim_whitespace(pa.chunked_array([pa.array(column.astype("string"))]))
    if pc.any(pc.match_substring_regex(text, r"^0[\dxX]")).as_py():
        return column
    with suppress(pa.ArrowInvalid):
        return pd.Series(text.cast(pa.int64()).to_numpy(), column.index)
    with suppress(CdmsError):
        numbers = _numbers("", text)
        if np.isfinite(numbers).any() and not (np.abs(numbers) > 2**53).any():
            return pd.Series(numbers, column.index)
    return column
