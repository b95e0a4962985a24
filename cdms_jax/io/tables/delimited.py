"""Text tables: CSV, TSV and their relatives, as spreadsheets and scripts save them."""

import csv
import gzip
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from cdms_jax.errors import CdmsError, require
from cdms_jax.features import canonical, is_known, is_number
from cdms_jax.io.label_names import label_name
from cdms_jax.io.tables import scan_dump

_SEPARATORS = (",", "\t", ";", " ")
_HEADER_WITHIN_LINES = 100
_MOST_LINE_CHARACTERS = 2**20
_BLOCK_CHARACTERS = 2**24
_EMPTY = re.compile(r'[\s,;"]*$')
_OPENING = re.compile(r'(?<![^,;\t])"')
_QUOTED = re.compile(rf'{_OPENING.pattern}(?:[^"]|"")*+"')
_WORDY = re.compile(r"[A-DF-Za-df-z]")  # more than numbers
_COMMENT = re.compile(r'\s*"?#(?!N/A|NUM!|VALUE!|DIV/0!)')


def read_chunks(path: Path) -> Iterator[pa.Table]:
    """The table in pieces, every column as text."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            records = _records(iter(lambda: file.readline(_MOST_LINE_CHARACTERS), ""))
            lines: Iterator[str] = filter(_has_text, records)
            head = list(itertools.islice(lines, _HEADER_WITHIN_LINES))
            if any(map(scan_dump.is_header, head)):
                lines = scan_dump.as_tab_separated(itertools.chain(head, lines))
                head = list(itertools.islice(lines, _HEADER_WITHIN_LINES))
            require(head, "holds no table.")
            number, separator = _find_header(head)
            yield from _parse(head[number], itertools.chain(head[number + 1 :], lines), separator)
    except UnicodeDecodeError as error:
        raise CdmsError("is not UTF-8 text. Save it as 'CSV UTF-8', or as Parquet.") from error


def _records(lines: Iterator[str]) -> Iterator[str]:
    """A quoted cell may go on over several lines. They stay together, so that none is dropped as empty or a comment."""
    for line in lines:
        if line.count('"') % 2 and _ends_in_a_cell(line) and not line.lstrip().startswith("#"):
            yield _until_closed(line, lines)
        else:
            yield line


def _ends_in_a_cell(line: str) -> bool:
    return _OPENING.search(_QUOTED.sub("", line)) is not None


def _until_closed(first: str, lines: Iterator[str]) -> str:
    parts = [first]
    size = len(first)
    for line in lines:
        parts.append(line)
        size += len(line)
        if size >= _MOST_LINE_CHARACTERS:
            break
        if '"' in line and not _ends_in_a_cell(f'"{line}'):
            return "".join(parts)
    raise CdmsError(f"has a quote that is not closed, in the row {first[:40]!r}… Is the file cut short?")


def _has_text(line: str) -> bool:
    if len(line) == _MOST_LINE_CHARACTERS:
        raise CdmsError(f"has a line beyond the limit of {_MOST_LINE_CHARACTERS:,} characters.")
    return not _EMPTY.match(line)


def _fields(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else line.rstrip("\n").replace("\n", " ")
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _names(header: str, separator: str) -> list[str]:
    return _fields(re.sub(r"^# *", "", header), separator)


def _find_header(head: list[str]) -> tuple[int, str]:
    """Of the lines about as wide as the rows, the first with the most known names; and its separator."""
    rows = [line for line in head if not _COMMENT.match(line)][-5:]
    widths = {separator: [len(_fields(row, separator)) for row in rows] for separator in _SEPARATORS}

    def merit(choice: tuple[int, str]) -> tuple[bool, int, bool]:
        number, separator = choice
        names = _names(head[number], separator)
        fits = len(names) > 1 and any(abs(width - len(names)) <= 1 for width in widths[separator])
        known = set(filter(is_known, (canonical(label_name(name)) for name in names)))
        return fits, len(known), not _COMMENT.match(head[number])

    wordy = [number for number, line in enumerate(head) if number == 0 or _WORDY.search(line)]
    return max(itertools.product(wordy, _SEPARATORS), key=merit)


def _parse(header: str, lines: Iterable[str], separator: str) -> Iterator[pa.Table]:
    names = _names(header, separator)
    may_start_with_hash = (
        bool(names[0].strip())
        and not is_number(first_name := canonical(names[0]))
        and first_name not in ("event", "Row")
    )

    def is_comment(line: str) -> bool:
        return bool(_COMMENT.match(line)) and not (may_start_with_hash and len(_fields(line, separator)) == len(names))

    rows: Iterator[str] = (line for line in lines if line != header and not is_comment(line))
    if separator == " ":
        rows = (" ".join(line.split()) + "\n" for line in rows)
    first = list(itertools.islice(rows, 1))
    require(first, "has a header and no rows.")
    fields = _fields(first[0], separator)
    if len(fields) == len(names) + 1 and not fields[-1].strip():
        names = [*names, ""]
    elif len(fields) == len(names) + 1 and fields[0].strip() in ("0", "1"):  # R's row numbers have no header
        names = ["", *names]
    keys = [str(index) for index in range(len(names))]
    reading = pyarrow.csv.ReadOptions(column_names=keys, block_size=2**22)
    converting = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string()), check_utf8=False)
    parsing = pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True)
    rows = itertools.chain(first, rows)
    while block := "".join(itertools.islice(rows, 1 + _BLOCK_CHARACTERS // max(len(first[0]), 64))):
        try:
            yield pyarrow.csv.read_csv(pa.py_buffer(block.encode()), reading, parsing, converting).rename_columns(names)
        except pa.ArrowInvalid as error:
            found = re.search(r"got (\d+): (.{0,40})", str(error))
            cause = f"a row has {found[1]} fields, and the header {len(names)}: {found[2]!r}…" if found else str(error)
            raise CdmsError(
                f"{cause} Is the file cut short, or do its decimal commas clash with its separator?"
            ) from error
