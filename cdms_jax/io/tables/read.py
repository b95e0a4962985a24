"""Feature tables of every format, brought to one spelling, one set of types and one unit of time."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cdms_jax.errors import blame, listed, require
from cdms_jax.features import IDENTITY, STAMP, canonical_names, is_number, is_time
from cdms_jax.io import record
from cdms_jax.io.paths import require_file
from cdms_jax.io.tables import delimited
from cdms_jax.io.tables.numbers import as_numbers, as_numbers_if_all_are, is_marked
from cdms_jax.io.tables.zeros import without_false_zeros
from cdms_jax.io.traces import is_trace_file
from cdms_jax.settings import require_choice
from cdms_jax.threads import for_each

SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_COUNTERS = ("event", "Row", "time", *IDENTITY)
_MOST_COLUMNS = 5000
_CHUNK_VALUES = 2**21

Columns = dict[str, Any]  # arrays for our numbers, Series for the rest


@dataclass(frozen=True)
class TableSettings:
    time_unit: str = "s"  # of the pulse times in the file
    tree: str | None = None  # in a ROOT file that holds several

    def __post_init__(self) -> None:
        require_choice(self.time_unit, "table.time_unit", SECONDS)


def read_whole(path: Path, settings: TableSettings) -> pd.DataFrame:
    """One file's table. A text column that holds only numbers becomes numbers."""
    chunks: Iterable[Columns] = _chunks(path, settings)
    if is_parquet(path):  # it states its length, so each chunk can go straight to its place
        rows = _parquet_metadata(path).num_rows
    else:
        chunks = list(chunks)
        rows = sum(map(_length, chunks))
    with blame(path):
        table = _assembled(chunks, rows)
    pa.default_memory_pool().release_unused()
    for name in table.columns.difference(["flags", "cuts", "file", STAMP]):
        if pd.api.types.is_string_dtype(table[name]):
            table[name] = as_numbers_if_all_are(table[name])
    return table


def read_chunks(path: Path, settings: TableSettings) -> Iterator[pd.DataFrame]:
    """A table in pieces of bounded size. In a text file, columns that are not ours stay text."""
    return map(pd.DataFrame, _chunks(path, settings))


def read_record(path: Path) -> bytes | None:
    """The text of the record that was saved with a table."""
    if is_parquet(path):
        return (_parquet_metadata(path).metadata or {}).get(record.KEY.encode())
    with _reading(path):
        if is_root(path):
            from cdms_jax.io.tables import root

            return root.read_record(path)
        return next((sidecar.read_bytes() for sidecar in record.sidecars(path) if sidecar.is_file()), None)


def holds_traces(path: Path, tree: str | None) -> bool:
    if not is_root(path):
        return is_trace_file(path)
    from cdms_jax.io.tables import root

    with _reading(path):
        return root.holds_traces(path, tree)


def is_root(path: Path) -> bool:
    return path.suffix.lower() == ".root"


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def tidy_frame(table: pd.DataFrame) -> pd.DataFrame:
    """A caller's DataFrame, in the form that `read_table` gives. The original is not changed."""
    require(isinstance(table, pd.DataFrame), f"The table must be a DataFrame, not {type(table).__name__}.")
    table = table.set_axis(_distinct(canonical_names(table.columns)), axis=1)
    for name in filter(is_number, table.columns):
        if table[name].dtype != np.float64 or is_marked(table[name].to_numpy()).any():
            table[name] = numbers_in(table[name])
    numbers = {name: table[name].to_numpy() for name in filter(is_number, table.columns)}
    for name, values in without_false_zeros(numbers).items():
        table[name] = values
    return table


def numbers_in(column: pd.Series) -> np.ndarray:
    """A column as float64, with NaN for whatever marks a missing value."""
    plain = column if pd.api.types.is_numeric_dtype(column) else column.astype("string")
    return as_numbers(str(column.name), pa.chunked_array([pa.array(plain)]))


def _reading(path: Path) -> AbstractContextManager[None]:
    """On a damaged file, the formats' libraries raise errors of every class."""
    require_file(path)
    return blame(path, Exception)


def _parquet_metadata(path: Path) -> Any:
    import pyarrow.parquet

    with _reading(path), path.open("rb") as file:
        return pyarrow.parquet.read_metadata(file)


def _chunks(path: Path, settings: TableSettings) -> Iterator[Columns]:
    rows = 0
    with _reading(path):
        for chunk in _raw_chunks(path, settings):
            rows += len(chunk)
            yield _tidy(chunk, SECONDS[settings.time_unit])
        require(rows, "has no rows.")


def _length(chunk: Columns) -> int:
    return max(map(len, chunk.values()), default=0)


def _assembled(chunks: Iterable[Columns], rows: int) -> pd.DataFrame:
    """Our numbers, which are most of a table, are written once, into one block."""
    chunks = iter(chunks)
    first = next(chunks)
    numbers = list(filter(is_number, first))
    others: dict[str, list[pd.Series]] = {name: [] for name in first if not is_number(name)}
    block = np.empty((len(numbers), rows))
    stop = 0
    for chunk in itertools.chain([first], chunks):
        start = stop
        stop += _length(chunk)
        require(stop <= rows, "is damaged: it has more rows than it declares.")
        _copy_columns([chunk[name] for name in numbers], block[:, start:stop])
        for name, pieces in others.items():
            pieces.append(chunk[name])
    table = pd.DataFrame(block[:, :stop].T, columns=numbers, copy=False)
    rest = pd.DataFrame({name: pd.concat(pieces, ignore_index=True) for name, pieces in others.items()})
    return pd.concat([table, rest], axis=1)[list(first)]


def _copy_columns(columns: list[np.ndarray], block: np.ndarray) -> None:
    """In threads, since touching fresh memory can take longer than reading the file."""
    for_each(lambda place: np.copyto(block[place], columns[place]), range(len(block)), values=block.size)


def _raw_chunks(path: Path, settings: TableSettings) -> Iterator[pa.Table]:
    suffix = path.suffix.lower()
    if is_parquet(path):
        import pyarrow.parquet

        with path.open("rb") as stream:
            file = pyarrow.parquet.ParquetFile(
                stream, pre_buffer=False, buffer_size=2**18, page_checksum_verification=True
            )
            batches = file.iter_batches(1 + _CHUNK_VALUES // max(1, len(file.schema_arrow)))
            yield from (pa.Table.from_batches([batch]) for batch in batches)
    elif is_root(path):
        from cdms_jax.io.tables import root

        yield from root.read_chunks(path, settings.tree, _CHUNK_VALUES)
    else:
        require(not is_trace_file(path), "holds traces, not a table. Make a table of it with `cdms extract`.")
        require(suffix not in (".xlsx", ".xls", ".ods"), "is a workbook. Save the sheet as CSV.")
        yield from delimited.read_chunks(path)


def _tidy(chunk: pa.Table, seconds: float) -> Columns:
    require(chunk.num_columns <= _MOST_COLUMNS, f"has {chunk.num_columns} columns; the limit is {_MOST_COLUMNS}.")
    names = canonical_names(chunk.column_names)
    unnamed = [bool(re.fullmatch(r"|Unnamed: \d+|__index_level_\d+__", name)) for name in names]
    _distinct([name for name, skip in zip(names, unnamed, strict=True) if not skip])
    columns = {}
    for name, values, skip in zip(names, chunk.columns, unnamed, strict=True):
        if is_number(name):
            numbers = as_numbers(name, values)
            columns[name] = numbers * seconds if seconds != 1 and is_time(name) else numbers
        elif not skip:
            text = pa.types.is_string(values.type)
            column = (pc.replace_substring_regex(values, r"^'([=+\-@\t\r])", r"\1") if text else values).to_pandas()
            columns[name] = as_numbers_if_all_are(column) if text and name in _COUNTERS else column
    return columns | without_false_zeros(columns)


def _distinct(names: list[str]) -> list[str]:
    twice = [name for name, count in Counter(names).items() if count > 1]
    require(not twice, f"has more than one column for {listed(twice)}.")
    return names
