"""Simulated traces in every format, and tables of any size."""

import bz2
import gzip
import os

import h5py
import lz4.frame
import numpy as np

import cdms_jax as cdms
from tests import samples

_COMPRESSORS = {
    ".mid": bytes,
    ".gz": lambda content: gzip.compress(content, 1),
    ".lz4": lz4.frame.compress,
    ".bz2": bz2.compress,
}


def example_traces(folder, count, name="example", **settings):
    """A simulated scan's traces, repeated up to this many events."""
    path = folder / f"{name}.h5"
    if not path.exists():
        cdms.simulate(path, **{"events_per_position": 80, "seed": 11} | settings)
    with h5py.File(path) as file:
        distinct = file["traces"][:]
    random = np.random.default_rng(0)
    order = np.concatenate([random.permutation(len(distinct)) for _ in range(-(-count // len(distinct)))])
    return distinct[order[:count]]


def write_traces(path, block, repeats, rate=1.25e6, trigger=500):
    """`block`, so many times over, in the format that the name stands for."""
    writer = _write_midas if ".mid" in path.name else _WRITERS[path.name.partition(".")[2]]
    writer(path, block, repeats, {"sample_rate": rate, "pretrigger_samples": trigger})
    os.sync()


def _write_hdf5(path, block, repeats, stated, **storage):
    with h5py.File(path, "w") as file:
        file.attrs.update(stated)
        traces = file.create_dataset("traces", (len(block) * repeats, *block.shape[1:]), block.dtype, **storage)
        for start in range(0, len(traces), len(block)):
            traces[start : start + len(block)] = block


def _write_zstandard(path, block, repeats, stated):
    import hdf5plugin

    _write_hdf5(path, block, repeats, stated, chunks=(20, *block.shape[1:]), **hdf5plugin.Zstd(1))


def _write_pytesdaq(path, block, repeats, stated):
    with h5py.File(path, "w") as file:
        group = file.create_group("adc1")
        group.attrs.update(sample_rate=stated["sample_rate"], nb_samples_pretrigger=stated["pretrigger_samples"])
        for number in range(len(block) * repeats):
            group[f"event_{number + 1}"] = block[number % len(block)].astype(np.int16)


def _write_root(path, block, repeats, stated, *, rntuple=False):
    import uproot

    with uproot.recreate(path, compression=None) as file:
        if rntuple:
            file["events"] = {"traces": block}
        else:
            file.mktree("events", {"traces": np.dtype((block.dtype, block.shape[1:]))})
        for _ in range(repeats - rntuple):
            file["events"].extend({"traces": block})


def _write_midas(path, block, repeats, stated):
    with path.open("wb") as file:
        file.writelines([_COMPRESSORS[path.suffix](samples.revd_file(block))] * repeats)


_WRITERS = {
    "h5": _write_hdf5,
    "zstd.h5": _write_zstandard,
    "pytesdaq.hdf5": _write_pytesdaq,
    "root": _write_root,
    "rntuple.root": lambda *arguments: _write_root(*arguments, rntuple=True),
    "npy": lambda path, block, repeats, _: np.save(path, np.tile(block, (repeats, 1, 1))),
    "npz": lambda path, block, repeats, _: np.savez(path, traces=np.tile(block, (repeats, 1, 1))),
}


def write_rows(path, scan, rows, positions=None):
    """The scan's events, drawn at random and jittered so that nothing repeats.

    With `positions`, they are moved along the straight line of the features to that many positions.
    """
    random = np.random.default_rng(0)
    times = list(scan.filter(regex=r"^P.[rf]\d"))
    slopes = np.polyfit(scan["y"], scan[times], 1)[0]

    def pieces():
        for start in range(0, rows, 100_000):
            piece = scan.sample(min(rows - start, 100_000), replace=True, random_state=random)
            values = piece[times].to_numpy() * random.normal(1, 0.005, (len(piece), 1))
            if positions:
                moved = np.linspace(-42, 0, positions)[(start + np.arange(len(piece))) % positions]
                near = scan.iloc[_nearest_events(scan["y"].to_numpy(), moved, random)]
                values = near[times].to_numpy() * random.normal(1, 0.005, (len(piece), 1))
                values += np.outer(moved - near["y"], slopes)
                piece["y"] = moved
            piece[times] = values
            yield piece.assign(Row=start + np.arange(len(piece)))

    cdms.write_table(pieces(), path, overwrite=True)
    os.sync()


def _nearest_events(y, wanted, random):
    """For each position wanted, a random event of the nearest run."""
    runs, first, sizes = np.unique(np.sort(y), return_index=True, return_counts=True)
    nearest = np.abs(wanted[:, None] - runs).argmin(axis=1)
    return np.argsort(y)[first[nearest] + random.integers(sizes[nearest])]
