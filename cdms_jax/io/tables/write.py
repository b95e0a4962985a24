"""Writing tables as Parquet, ROOT or CSV, a piece at a time."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from cdms_jax.errors import require
from cdms_jax.io import record
from cdms_jax.io.output import check_free, staged
from cdms_jax.io.tables.read import is_parquet, is_root

# A spreadsheet would run these. Signed numbers are safe, and stay as they are.
_FORMULA = r"^[=+\-@\t\r]"
_NUMBER = r"^[+\-][\d.,]+([eE][+\-]?\d+)?$"


def check_table_output(path: Path, *, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    known = is_parquet(path) or is_root(path) or path.name.lower().endswith((".csv", ".csv.gz"))
    require(known, f"{path}: a table's name must end in .parquet, .root, .csv or .csv.gz.")
    check_free(path, overwrite=overwrite, inputs=inputs)


def write_pieces(table: Iterable[pd.DataFrame], path: Path, *, overwrite: bool = False) -> int:
    """Write a table's pieces in turn, and return the number of rows.

    The file appears whole or not at all. The record in the last piece's `attrs` goes into a Parquet or
    ROOT file, or into a JSON file beside a CSV.
    """
    check_table_output(path, overwrite=overwrite)
    with staged(path, overwrite=overwrite) as draft, tempfile.TemporaryFile(dir=draft.parent) as spool:
        # Pieces wait on disk until all are seen, as those of different inputs may differ in their columns.
        sizes = []
        types: dict[str, pa.DataType] = {}
        rows = 0
        text = None
        for piece in table:
            text = piece.attrs.get(record.KEY)
            rows += len(piece)
            arrow = pa.table({str(name): _as_arrow(column) for name, column in piece.items()})
            types |= {field.name: _common(types.get(field.name, field.type), field.type) for field in arrow.schema}
            start = spool.tell()
            with pa.ipc.new_stream(spool, arrow.schema) as stream:
                stream.write_table(arrow)
            sizes.append(spool.tell() - start)
        spool.seek(0)
        schema = pa.schema(types.items(), metadata={record.KEY: text} if text else None)
        pieces = (_conformed(pa.ipc.open_stream(spool.read(size)).read_all(), schema) for size in sizes)
        if is_parquet(path):
            _write_parquet(pieces, schema, draft)
            return rows
        if is_root(path):
            from cdms_jax.io.tables import root

            root.write(pieces, schema, draft)
            return rows
        _write_csv(pieces, draft)
        check_free(path, overwrite=overwrite)  # if another command finished first, the record there is its own
        _write_sidecar(text, path)
    return rows


def _write_sidecar(text: str | None, path: Path) -> None:
    *others, own = record.sidecars(path)
    if text:
        with staged(own, overwrite=True) as draft:
            draft.write_text(text, encoding="utf-8")
    for stale in others if text else (*others, own):  # it would describe the table that this one replaces
        stale.unlink(missing_ok=True)


def _as_arrow(column: pd.Series) -> pa.Array:
    """Lists and mixed values are written as text."""
    with suppress(pa.ArrowException):
        if not pa.types.is_nested((values := pa.array(column)).type):
            return values
    return pa.array(column.map(str))


def _common(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    try:
        return pa.unify_schemas([pa.schema({"": one}), pa.schema({"": other})], promote_options="permissive")[0].type
    except pa.ArrowException:
        return pa.large_string()


def _conformed(piece: pa.Table, schema: pa.Schema) -> pa.Table:
    present = set(piece.column_names)
    columns = [piece[name] if name in present else pa.nulls(len(piece)) for name in schema.names]
    return pa.table(columns, names=schema.names).cast(schema)


def _write_parquet(pieces: Iterator[pa.Table], schema: pa.Schema, path: Path) -> None:
    import pyarrow.parquet

    labels = [field.name for field in schema if not pa.types.is_floating(field.type)]
    options = {"use_dictionary": labels, "write_page_checksum": True}
    with path.open("wb") as file, pyarrow.parquet.ParquetWriter(file, schema, **options) as writer:
        for piece in pieces:
            writer.write_table(piece, row_group_size=2**16)


def _write_csv(pieces: Iterator[pa.Table], path: Path) -> None:
    with pa.output_stream(path, compression="gzip" if path.suffix.lower() == ".gz" else None) as file:
        for number, piece in enumerate(pieces):
            names = _inert(pa.array(piece.column_names, pa.string())).to_pylist()
            if number == 0:
                file.write(pd.DataFrame(columns=names).to_csv(index=False, lineterminator="\n").encode())
            inert = pa.table([_inert(column) for column in piece.columns], names=names)
            pyarrow.csv.write_csv(inert, file, pyarrow.csv.WriteOptions(include_header=False))


def _inert(values: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    if not (pa.types.is_string(values.type) or pa.types.is_large_string(values.type)):
        return values
    if not pc.any(pc.match_substring_regex(pc.unique(values), _FORMULA)).as_py():
        return values
    runs = pc.and_not(pc.match_substring_regex(values, _FORMULA), pc.match_substring_regex(values, _NUMBER))
    return pc.if_else(runs, pc.utf8_replace_slice(values, 0, 0, "'"), values)
