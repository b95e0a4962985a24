"""ROOT trees and RNTuples whose branches are arrays, of fixed or varying length."""

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import awkward as ak
import numpy as np
from jaxtyping import Int

from cdms_jax.errors import listed, require
from cdms_jax.io.root_tree import Leaf, Tree, chosen_tree, detector_trees, open_root_file, trees_in
from cdms_jax.io.traces.base import (
    FEWEST_SAMPLES,
    MOST_LAYOUTS,
    PER_EVENT,
    PHONON_CHANNEL,
    SLAB_BYTES,
    Batch,
    Loader,
    ReadSettings,
    Traces,
    check_shape,
    split,
    stated_detector,
)

_SURVEYED = 16
_CONSTANTS = ("sample_rate", "pretrigger_samples")


@contextmanager
def open_root(path: Path, settings: ReadSettings) -> Iterator[Traces]:
    """One branch (channel, sample), or a branch for each channel, named for it."""
    with open_root_file(path) as file:
        trees = trees_in(file)
        require(
            settings.dataset or not detector_trees(trees),
            "holds processed quantities, not traces. Give it to `train`, `select` or `predict` as it is.",
        )
        tree = Tree(file[chosen_tree(trees, settings.dataset, "traces.dataset")])
        require(tree.entries, "holds no events.")
        shapes = _trace_shapes(tree, settings.branches)
        names = list(shapes)
        channels = sum(count for count, _ in shapes.values())
        samples = shapes[names[0]][1]
        dtype = np.result_type(*(tree.leaves[name].dtype for name in names))
        scalars = {name: leaf for name, leaf in tree.leaves.items() if not leaf.sizes and leaf.dtype.kind in "iuf"}
        attributes = {name: scalars[name].read(0, 1).to_numpy() for name in _CONSTANTS if name in scalars}
        if len(names) > 1 or (channels == 1 and re.fullmatch(PHONON_CHANNEL, names[0])):
            attributes["channels"] = np.array(names)

        def loaders(size: int) -> Iterator[Loader]:
            seen = set()
            for start, stop in tree.spans(names, SLAB_BYTES // (channels * samples * dtype.itemsize)):
                parts = [_by_channel(tree.leaves[name], start, stop) for name in names]
                columns = {name: scalars[name].read(start, stop).to_numpy() for name in PER_EVENT if name in scalars}
                for batch in _batches(parts, columns, channels, samples, dtype):
                    length = batch.traces.shape[2]
                    seen.add(length)
                    require(len(seen) <= MOST_LAYOUTS, f"has events of more than {MOST_LAYOUTS} different lengths.")
                    yield from split(batch, max(1, size * samples // length))

        stated = stated_detector(attributes, channels)
        yield Traces("ROOT", tree.entries, channels, samples, dtype, stated, loaders, seekable=False)


def _trace_shapes(tree: Tree, asked: Sequence[str] | None) -> dict[str, tuple[int, int]]:
    """The branches that hold the traces, each with its numbers of channels and samples."""
    lists = {name: leaf for name, leaf in tree.leaves.items() if len(leaf.sizes) in (1, 2) and leaf.dtype.kind in "iuf"}
    asked = asked or (["traces"] if "traces" in lists else None)
    absent = [name for name in asked or () if name not in lists]
    require(not absent, f"has no array branch {listed(absent)}, only {listed(lists)}.")
    shapes = {name: _shape(lists[name]) for name in asked or lists}
    shapes = {name: shape for name, shape in shapes.items() if asked or shape[1] >= FEWEST_SAMPLES}
    require(shapes, f"has no branch that is an array of {FEWEST_SAMPLES} samples or more.")
    require(
        len(set(shapes.values())) == 1 and (len(shapes) == 1 or all(len(lists[name].sizes) == 1 for name in shapes)),
        f"the branches {listed(shapes)} do not make up events of one shape. Choose with traces.branches.",
    )
    return shapes


def _shape(leaf: Leaf) -> tuple[int, int]:
    channels, samples = (1, *leaf.sizes)[-2:]
    if channels is not None and samples is not None:
        return channels, samples
    first = _by_channel(leaf, 0, _SURVEYED)
    lengths = ak.flatten(ak.num(first, axis=2)).to_numpy()
    usual = np.bincount(lengths[lengths > 0], minlength=1).argmax()
    return int(ak.max(ak.num(first, axis=1))), int(usual)


def _by_channel(leaf: Leaf, start: int, stop: int) -> ak.Array:
    values = leaf.read(start, stop)
    return values[:, np.newaxis] if len(leaf.sizes) == 1 else values


def _batches(
    parts: list[ak.Array], columns: dict[str, np.ndarray], channels: int, samples: int, dtype: np.dtype
) -> Iterator[Batch]:
    """Runs of events of one length. An event that lacks a channel, or some of one, keeps its row, as zeros."""
    lengths = _lengths(parts, channels)
    for start, stop in itertools.pairwise([0, *(np.flatnonzero(np.diff(lengths)) + 1), len(lengths)]):
        length = int(lengths[start])
        check_shape(channels, length or samples)
        if length:
            arrays = [part[start:stop].to_numpy() for part in parts]
            traces = arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=1, dtype=dtype)
        else:
            traces = np.broadcast_to(np.zeros((), dtype), (stop - start, channels, samples))
        labels = {name: values[start:stop] for name, values in columns.items()}
        yield Batch(traces, labels if length else labels | {"read_out": np.zeros(stop - start)})


def _lengths(parts: list[ak.Array], channels: int) -> Int[np.ndarray, " event"]:
    """Each event's number of samples, or 0 if it is not whole."""
    counts = ak.concatenate([ak.num(part, axis=2) for part in parts], axis=1)
    shortest = ak.min(counts, axis=1, mask_identity=False).to_numpy()
    longest = ak.max(counts, axis=1, mask_identity=False).to_numpy()
    whole = (ak.num(counts, axis=1).to_numpy() == channels) & (shortest == longest) & (shortest >= FEWEST_SAMPLES)
    return np.where(whole, shortest, 0)
