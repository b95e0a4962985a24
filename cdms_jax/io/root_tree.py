"""TTrees and RNTuples behind one interface, for the table and trace readers."""

import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import awkward as ak
import numpy as np
import uproot

from cdms_jax.errors import listed, require
from cdms_jax.features import canonical, parse

_TREE_CLASSES = ["TTree", "TNtuple*", "*RNTuple"]


class Leaf(NamedTuple):
    """Numbers or text, in a branch or in a field of its records."""

    branch: Any
    fields: tuple[str, ...]
    sizes: tuple[int | None, ...]  # of an entry's axes; None where the length varies
    dtype: np.dtype

    def read(self, start: int, stop: int) -> ak.Array:
        values = self.branch.array(entry_start=start, entry_stop=stop)
        for field in self.fields:
            values = values[field]
        return values


class Tree:
    def __init__(self, source: Any) -> None:
        self._source = source
        self.entries: int = source.num_entries
        self.leaves: dict[str, Leaf] = {}
        for branch in _branches(source):
            for leaf in _leaves_of(branch):
                self.leaves.setdefault(_name(leaf, self.leaves), leaf)

    def spans(self, names: Iterable[str], wanted: int) -> Iterator[tuple[int, int]]:
        """Ranges of about `wanted` entries. What is stored together is unpacked whole, so it is not read twice."""
        if isinstance(self._source, uproot.TTree):
            edges = max((self.leaves[name].branch.entry_offsets for name in names), key=len)
        else:
            edges = [cluster.num_first_entry for cluster in self._source.cluster_summaries]
        kept = [0]
        for edge in edges:
            if kept[-1] + wanted <= edge < self.entries:
                kept.append(edge)
        return itertools.pairwise([*kept, self.entries] if self.entries else [])


@contextmanager
def open_root_file(path: Path) -> Iterator[Any]:
    # An open file keeps uproot from taking the path for a URL or for 'file:object'.
    with path.open("rb") as stream, uproot.open(stream, array_cache=None) as file:
        size = path.stat().st_size
        require(size >= file.file.fEND, f"is truncated: it has {size:,} of its {file.file.fEND:,} bytes.")
        yield file


def trees_in(file: Any) -> list[str]:
    return file.keys(cycle=False, filter_classname=_TREE_CLASSES)


def chosen_tree(trees: list[str], name: str | None, setting: str) -> str:
    """The tree of this name, with or without its folder; or the only one."""
    require(trees, "holds no TTree or RNTuple.")
    matching = [name] if name in trees else [tree for tree in trees if name in (None, tree.rpartition("/")[2])]
    require(len(matching) == 1, f"holds the trees {listed(trees, 32)}. Choose one with {setting}.")
    return matching[0]


def detector_trees(trees: list[str]) -> list[str]:
    """Those of a file of CDMSBats' processed quantities."""
    return [tree for tree in trees if re.fullmatch(r"rqDir/zip\d+", tree)]


def _branches(source: Any) -> list[Any]:
    if isinstance(source, uproot.TTree):
        return [branch for branch in source.values(recursive=True) if not branch.branches]
    return source.values(recursive=False)


def _leaves_of(branch: Any) -> list[Leaf]:
    try:
        return list(_leaves(branch, (), (), branch.array(entry_stop=0).type.content))
    except Exception:  # a C++ class that uproot cannot take apart holds nothing of ours, but the cause may be damage
        if isinstance(getattr(branch, "interpretation", None), uproot.AsDtype):
            raise
        if isinstance(branch, uproot.TBranch) and branch.num_baskets:
            branch.basket(0)
        return []


def _leaves(branch: Any, fields: tuple[str, ...], sizes: tuple[int | None, ...], kind: Any) -> Iterator[Leaf]:
    if kind.parameter("__array__") == "string":
        yield Leaf(branch, fields, sizes, np.dtype(str))
    elif isinstance(kind, ak.types.NumpyType):
        yield Leaf(branch, fields, sizes, ak.types.numpytype.primitive_to_dtype(kind.primitive))
    elif isinstance(kind, ak.types.RecordType):
        for field, content in zip(kind.fields or (), kind.contents, strict=False):
            yield from _leaves(branch, (*fields, field), sizes, content)
    elif isinstance(kind, ak.types.OptionType):
        yield from _leaves(branch, fields, sizes, kind.content)
    elif isinstance(kind, ak.types.ListType | ak.types.RegularType):
        yield from _leaves(branch, fields, (*sizes, getattr(kind, "size", None)), kind.content)


def _name(leaf: Leaf, taken: dict[str, Leaf]) -> str:
    """PA.r20 and PA_r20 are PAr20. Others, such as event.PAr20 or event.traces, go by their last part if it is free."""
    whole = ".".join([leaf.branch.name, *leaf.fields])
    pulse = re.search(r"\b(P[A-F](?:S[12])?)[._](\w+)$", whole)
    short = pulse[1] + pulse[2] if pulse and parse(canonical(pulse[1] + pulse[2])) else whole.rpartition(".")[2]
    return whole if short in taken else short
