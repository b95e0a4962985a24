"""ROOT trees whose branches are arrays of fixed length."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from cdms_jax.errors import listed, require
from cdms_jax.io.root_tree import open_tree
from cdms_jax.io.traces.base import FEWEST_SAMPLES, PER_EVENT, Batch, ReadSettings, Traces, in_slices, stated_detector

_BYTES_A_READ = 2**25


@contextmanager
def open_root(path: Path, settings: ReadSettings) -> Iterator[Traces]:
    """One branch (channel, sample), or a branch for each channel, named for it."""
    with open_tree(path, settings.dataset, "traces.dataset") as (tree, types):
        arrays = [name for name, kind in types.items() if kind.shape and kind.shape[-1] >= FEWEST_SAMPLES]
        names = settings.branches or (["traces"] if "traces" in arrays else arrays)
        require(names, "has no branch that is an array of fixed length.")
        absent = [name for name in names if name not in arrays]
        require(not absent, f"has no array branch {listed(absent)}, only {listed(arrays)}.")
        kind = types[names[0]]
        require(
            all(types[name] == kind for name in names) and len(kind.shape) <= (2 if len(names) == 1 else 1),
            f"the branches {listed(names)} do not make up events of one shape. Choose with traces.branches.",
        )
        scalars = [name for name, one in types.items() if not one.shape]
        labels = [name for name in PER_EVENT if name in scalars]
        constants = [name for name in ("sample_rate", "pretrigger_samples") if name in scalars]
        attributes = dict(tree.arrays(constants, entry_stop=1, library="np")) if constants else {}
        if len(names) > 1:
            attributes["channels"] = list(names)
        events, samples = tree.num_entries, kind.shape[-1]
        channels = len(names) if len(kind.shape) == 1 else kind.shape[0]
        held: list = [0, 0, {}]

        def load(start: int, stop: int) -> Batch:
            # A basket is unpacked whole however little of it is wanted, so reads are made large.
            if not held[0] <= start < stop <= held[1]:
                end = start + (stop - start) * max(1, _BYTES_A_READ // ((stop - start) * kind.itemsize * len(names)))
                held[:] = (start, end, tree.arrays([*names, *labels], entry_start=start, entry_stop=end, library="np"))
            values = {name: array[start - held[0] : stop - held[0]] for name, array in held[2].items()}
            traces = np.stack([values[name] for name in names], axis=1) if len(names) > 1 else values[names[0]]
            return Batch(traces.reshape(-1, channels, samples), {name: values[name] for name in labels})

        stated = stated_detector(attributes)
        yield Traces("ROOT", events, channels, samples, kind.base, stated, in_slices(load, events)).read_in_order()
