"""NumPy's .npy and .npz files."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from cdms_jax.errors import listed, require
from cdms_jax.io.buffers import empty_aligned
from cdms_jax.io.traces.base import (
    MOST_RECORD_BYTES,
    PER_EVENT,
    STATED,
    ReadSettings,
    Traces,
    from_array,
)
from cdms_jax.io.traces.stored import Stored


class _Header(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype

    @property
    def event_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize


def _read_header(file: IO[bytes]) -> _Header:
    formats = np.lib.format
    read = formats.read_array_header_1_0 if formats.read_magic(file) == (1, 0) else formats.read_array_header_2_0
    header = _Header(*read(file))
    require(not header.dtype.hasobject, "holds Python objects, which are never loaded. Save plain arrays.")
    return header


@contextmanager
def open_npy(path: Path, settings: ReadSettings) -> Iterator[Traces]:
    with path.open("rb") as file:
        header = _read_header(file)
        declared = math.prod(header.shape[:1])
        whole = min(declared, (path.stat().st_size - file.tell()) // max(header.event_bytes, 1))
        require(whole == declared or not header.fortran_order, "is truncated, and in Fortran order: no event is whole.")
        require(whole or not declared, f"is truncated: none of its {declared} events is whole.")
        array = Stored(file.fileno(), file.tell(), (whole, *header.shape[1:]), header.dtype, header.fortran_order)
        traces = from_array("NumPy", array, {}, {})
        if whole < declared:
            traces.notes["truncated"] = f"is truncated: only {whole} of its {declared} events are whole."
        yield traces.read_in_slabs() if header.fortran_order else traces


@dataclass(frozen=True)
class _Member:
    """An array in an archive, which may be compressed."""

    file: IO[bytes]
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, events: slice) -> np.ndarray:
        values = empty_aligned((events.stop - events.start, *self.shape[1:]), self.dtype)
        self.file.seek(self.offset + events.start * values[0].nbytes)
        count = self.file.readinto(values.reshape(-1).view(np.uint8))  # type: ignore[attr-defined]
        require(count == values.nbytes, "is damaged: its traces end before their declared size.")
        return values


@contextmanager
def open_npz(path: Path, settings: ReadSettings) -> Iterator[Traces]:
    name = settings.dataset or "traces"
    with zipfile.ZipFile(path) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        require(name in members, f"has no array {name!r}, only {listed(members)}. Name one with traces.dataset.")

        def whole(key: str) -> np.ndarray:
            with archive.open(members[key]) as file:
                header = _read_header(file)
                size = math.prod(header.shape) * header.dtype.itemsize
                require(size <= MOST_RECORD_BYTES, f"{key} would have to be read whole, and has {size:,} bytes.")
                file.seek(0)
                return np.lib.format.read_array(file, allow_pickle=False)

        stated = {key: whole(key) for key in STATED if key in members}
        columns = {key: whole(key) for key in PER_EVENT if key in members}
        with archive.open(members[name]) as file:
            header = _read_header(file)
            if header.fortran_order:
                yield from_array("NumPy archive", whole(name), stated, columns)
                return
            member = _Member(file, file.tell(), header.shape, header.dtype)
            yield from_array("NumPy archive", member, stated, columns).read_in_order()
