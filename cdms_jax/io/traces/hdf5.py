"""HDF5 files with the traces in one dataset."""

import math
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from cdms_jax.errors import CdmsError, listed
from cdms_jax.io.traces import pytesdaq
from cdms_jax.io.traces.base import PER_EVENT, ReadSettings, Traces, from_array, stated_detector


class _Mapped:
    """A contiguous dataset, mapped a slice at a time. Copying it through h5py costs a fifth of an extraction."""

    def __init__(self, dataset: h5py.Dataset, descriptor: int) -> None:
        self.shape, self.dtype = dataset.shape, dataset.dtype
        self._offset, self._descriptor = dataset.id.get_offset(), descriptor

    def __getitem__(self, events: slice) -> np.ndarray:
        event_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        start, size = self._offset + events.start * event_bytes, (events.stop - events.start) * event_bytes
        lead = start % mmap.ALLOCATIONGRANULARITY
        os.posix_fadvise(self._descriptor, start + size, 2 * size, os.POSIX_FADV_WILLNEED)  # the disk works ahead
        flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
        pages = mmap.mmap(self._descriptor, lead + size, flags, mmap.PROT_READ, offset=start - lead)
        return np.frombuffer(pages, self.dtype, offset=lead).reshape(-1, *self.shape[1:])


def _is_native(dataset: h5py.Dataset) -> bool:
    """Whether the stored bytes are what NumPy's type says, which HDF5's packed types are not."""
    return dataset.dtype.kind in "iuf" and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)


@contextmanager
def open_hdf5(path: Path, settings: ReadSettings) -> Iterator[Traces]:
    with h5py.File(path, "r", rdcc_nbytes=2**26) as file:
        name = settings.dataset or "traces"
        if settings.dataset is None and name not in file and pytesdaq.GROUP in file:
            yield pytesdaq.read(file)
            return
        dataset = file.get(name)
        if not isinstance(dataset, h5py.Dataset):
            raise CdmsError(f"has no dataset {name!r}. Name one with traces.dataset; {_candidates(file)}.")
        beside = {key: dataset.parent.get(key) for key in PER_EVENT}
        columns = {key: value for key, value in beside.items() if isinstance(value, h5py.Dataset)}
        stated = stated_detector({**file.attrs, **dataset.parent.attrs, **dataset.attrs})
        plain = dataset.file == file and dataset.id.get_offset() is not None and hasattr(mmap, "MAP_POPULATE")
        with path.open("rb") as stream:
            array = _Mapped(dataset, stream.fileno()) if plain and _is_native(dataset) else dataset
            yield from_array("HDF5", array, stated, columns, simulated="simulated" in file.attrs)


def _candidates(file: h5py.File) -> str:
    names: list[str] = []
    file.visititems(lambda name, item: names.append(name) if getattr(item, "ndim", 0) == 3 else None)
    return f"those with three axes are {listed(names)}" if names else "none has three axes"
