"""HDF5 files with the traces in one dataset."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py

from cdms_jax.errors import CdmsError, listed
from cdms_jax.io.traces import pytesdaq
from cdms_jax.io.traces.base import PER_EVENT, ReadSettings, Traces, from_array, stated_detector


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
        yield from_array("HDF5", dataset, stated, columns, simulated="simulated" in file.attrs)


def _candidates(file: h5py.File) -> str:
    names: list[str] = []
    file.visititems(lambda name, item: names.append(name) if getattr(item, "ndim", 0) == 3 else None)
    return f"those with three axes are {listed(names)}" if names else "none has three axes"
