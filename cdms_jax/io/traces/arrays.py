"""NumPy's .npy and .npz files."""

import math
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from cdms_jax.detector import Detector
from cdms_jax.errors import listed, require
from cdms_jax.io.traces.base import (
    MOST_RECORD_BYTES,
    PER_EVENT,
    STATED,
    ReadSettings,
    Traces,
    from_array,
    stated_detector,
)


class _Streamed:
    """A stored array that is read a slice at a time. A memory map would count towards a job's memory."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        formats = np.lib.format
        read_header = (
            formats.read_array_header_1_0 if formats.read_magic(file) == (1, 0) else formats.read_array_header_2_0
        )
        self.shape, self.fortran_order, self.dtype = read_header(file)
        require(not self.dtype.hasobject, "holds Python objects, which are never loaded. Save plain arrays.")
        self._file, self._start, self._lock = file, file.tell(), threading.Lock()
        self._event_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self.complete = min(self.shape[0], (size - self._start) // max(self._event_bytes, 1)) if self.shape else 0

    def __getitem__(self, events: slice) -> np.ndarray:
        values = np.empty((events.stop - events.start, *self.shape[1:]), self.dtype)
        with self._lock:
            self._file.seek(self._start + events.start * self._event_bytes)
            count = self._file.readinto(values.reshape(-1).view(np.uint8))  # type: ignore[attr-defined]
        require(count == values.nbytes, "became shorter while it was being read.")
        return values


@contextmanager
def open_npy(path: Path, settings: ReadSettings) -> Iterator[Traces]:
    with path.open("rb") as file:
        array = _Streamed(file, path.stat().st_size)
        if array.fortran_order:
            yield from_array("NumPy", np.load(path, mmap_mode="r"), Detector(), {})
            return
        declared, array.shape = array.shape[:1], (array.complete, *array.shape[1:])
        traces = from_array("NumPy", array, Detector(), {})
        if declared != array.shape[:1]:
            traces.notes["truncated"] = f"is truncated: only {array.complete} of its {declared[0]} events are whole."
        yield traces


@contextmanager
def open_npz(path: Path, settings: ReadSettings) -> Iterator[Traces]:
    name = settings.dataset or "traces"
    with zipfile.ZipFile(path) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        require(name in members, f"has no array {name!r}, only {listed(members)}. Name one with traces.dataset.")

        def whole(key: str) -> np.ndarray:
            with archive.open(members[key]) as file:
                header = _Streamed(file, members[key].file_size)
                size = math.prod(header.shape) * header.dtype.itemsize
                require(size <= MOST_RECORD_BYTES, f"{key} would have to be read whole, and has {size:,} bytes.")
                file.seek(0)
                return np.lib.format.read_array(file, allow_pickle=False)

        stated = stated_detector({key: whole(key) for key in STATED if key in members})
        columns = {key: whole(key) for key in PER_EVENT if key in members}
        with archive.open(members[name]) as file:
            array = _Streamed(file, members[name].file_size)
            traces = from_array("NumPy archive", whole(name) if array.fortran_order else array, stated, columns)
            yield traces if array.fortran_order else traces.read_in_order()
