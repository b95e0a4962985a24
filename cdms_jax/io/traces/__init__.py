"""Trace files of every format behind one interface, `base.Traces`."""

import importlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from cdms_jax.errors import blame, listed, require
from cdms_jax.io.paths import require_file
from cdms_jax.io.traces.base import Batch, Loader, ReadSettings, Traces

# Each is a module and its function. They load on demand, as h5py and uproot are slow to import.
_READERS = {
    ".npy": ("arrays", "open_npy"),
    ".npz": ("arrays", "open_npz"),
    ".h5": ("hdf5", "open_hdf5"),
    ".hdf5": ("hdf5", "open_hdf5"),
    **{f".mid{packing}": ("midas", "open_midas") for packing in ("", ".gz", ".lz4", ".bz2")},
    ".root": ("root", "open_root"),
}


def is_trace_file(path: Path) -> bool:
    return path.name.lower().endswith(tuple(_READERS))


@contextmanager
def open_traces(path: Path, settings: ReadSettings | None = None) -> Iterator[Traces]:
    """Open a file by its suffix. Whatever goes wrong in reading it, now or later, names the file.

    On a damaged file, the formats' libraries raise errors of every class.
    """
    require_file(path)
    require(is_trace_file(path), f"{path}: is no trace file. Their names end in {listed(_READERS, 12)}.")
    module, function = next(reader for suffix, reader in _READERS.items() if path.name.lower().endswith(suffix))
    opener = getattr(importlib.import_module(f"{__name__}.{module}"), function)
    with ExitStack() as stack:
        with blame(path, Exception):
            traces = stack.enter_context(opener(path, settings or ReadSettings()))

        def loaders(size: int) -> Iterator[Loader]:
            with blame(path, Exception):
                yield from map(blame(path, Exception), traces.loaders(size))

        yield replace(traces, loaders=loaders)


__all__ = ["Batch", "ReadSettings", "Traces", "is_trace_file", "open_traces"]
