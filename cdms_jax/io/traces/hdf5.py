"""HDF5 files with the traces in one dataset."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401  (registers Zstandard, Blosc, LZ4 and bitshuffle)

from cdms_jax.errors import CdmsError, listed
from cdms_jax.io.traces import pytesdaq
from cdms_jax.io.traces.base import FEWEST_SAMPLES, PER_EVENT, STATED, ReadSettings, Traces, from_array
from cdms_jax.io.traces.stored import Stored

_CHUNK_CACHE_BYTES = 2**26


@contextmanager
def open_hdf5(path: Path, settings: ReadSettings) -> Iterator[Traces]:
    with h5py.File(path, "r", rdcc_nbytes=_CHUNK_CACHE_BYTES) as file:
        name = settings.dataset or "traces"
        dataset = _member(file, name)
        if not isinstance(dataset, h5py.Dataset):
            if not pytesdaq.groups_in(file):
                raise CdmsError(f"has no dataset {name!r}. Name one with traces.dataset; {_candidates(file)}.")
            yield pytesdaq.read(file, settings.dataset)
            return
        beside = {key: _member(dataset.parent, key) for key in PER_EVENT}
        columns = {key: value for key, value in beside.items() if isinstance(value, h5py.Dataset)}
        owners = (file, dataset.parent, dataset)
        stated = {key: owner.attrs[key] for owner in owners for key in STATED if key in owner.attrs}
        with path.open("rb") as stream:
            plain = dataset.file == file and _is_plain(dataset)
            array = Stored(stream.fileno(), dataset.id.get_offset(), dataset.shape, dataset.dtype) if plain else dataset
            yield from_array("HDF5", array, stated, columns, simulated="simulated" in file.attrs)


def _member(group: h5py.Group, name: str) -> h5py.HLObject | None:
    """`get` would also give None for one that is damaged."""
    return group[name] if name in group else None


def _is_plain(dataset: h5py.Dataset) -> bool:
    """Whether the bytes lie in one piece, as NumPy's type says. Then threads need not queue for h5py's lock."""
    native = dataset.dtype.kind in "iuf" and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
    return native and dataset.id.get_offset() is not None


def _candidates(file: h5py.File) -> str:
    names: list[str] = []

    def note(name: str, item: h5py.HLObject) -> None:
        if getattr(item, "ndim", 0) in (2, 3) and item.shape[-1] >= FEWEST_SAMPLES:
            names.append(name)

    file.visititems(note)
    return f"these could be traces: {listed(names)}" if names else "none has the axes of traces"
