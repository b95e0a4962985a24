"""Tables in ROOT files: any tree of numbers, CDMSBats' processed quantities, and our own friend trees."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import uproot

from cdms_jax.detector import PHYSICS_TRIGGER, RANDOM_TRIGGER, is_test_signal
from cdms_jax.errors import require
from cdms_jax.features import IDENTITY, STAMP, TARGETS, canonical, is_processed_quantity, parse
from cdms_jax.flags import Flag
from cdms_jax.io import record
from cdms_jax.io.root_tree import Leaf, Tree, chosen_tree, detector_trees, open_root_file, trees_in
from cdms_jax.io.tables.numbers import MISSING_MARK
from cdms_jax.io.traces.base import whole_if_possible

TREE = "events"
_MASK = "flag_mask"
_BITS = {str(flag.name).lower(): flag.value for flag in Flag}
_EVENT_TREE = "rqDir/eventTree"
_EVENT_BRANCHES = {
    "SeriesNumber": "series",
    "EventNumber": "event_number",
    "TriggerType": "trigger_type",
    "EventCategory": "category",
    "EventTime": "time",
}
_RANDOM_CATEGORY = 1
_SURVEYED = 1000


def read_chunks(path: Path, name: str | None, chunk_values: int) -> Iterator[pa.Table]:
    with open_root_file(path) as file:
        trees = trees_in(file)
        processed = detector_trees(trees)
        chosen = chosen_tree(trees if name else processed or trees, name, "table.tree")
        tree = Tree(file[chosen])
        leaves = {key: leaf for key, leaf in tree.leaves.items() if _is_single(leaf)}
        if "flags" in leaves:
            leaves.pop(_MASK, None)  # writing makes it afresh from the flags
        if chosen in processed:
            leaves = {key: leaf for key, leaf in leaves.items() if is_processed_quantity(key) or key in TARGETS}
        require(leaves, "its tree has no branch of single numbers that we can use.")
        identity = _identity(file, tree.entries) if chosen in processed and _EVENT_TREE in trees else {}
        step = 1 + chunk_values // len(leaves)
        for start, stop in tree.spans(leaves, step):
            columns = {key: values[start:stop] for key, values in identity.items()}
            columns |= {key: _column(key, leaf, start, stop) for key, leaf in leaves.items()}
            yield from (pa.Table.from_batches([batch]) for batch in pa.table(columns).to_batches(step))


def holds_traces(path: Path, name: str | None) -> bool:
    """Whether a file is one of traces, and not a table with pulse columns."""
    with open_root_file(path) as file:
        trees = trees_in(file)
        if detector_trees(trees):
            return False
        leaves = Tree(file[chosen_tree(trees, name, "table.tree")]).leaves
        return any(leaf.sizes for leaf in leaves.values()) and not any(parse(canonical(key)) for key in leaves)


def read_record(path: Path) -> bytes | None:
    with open_root_file(path) as file:
        return str(file[record.KEY]).encode() if record.KEY in file else None


def write(pieces: Iterable[pa.Table], schema: pa.Schema, path: Path) -> None:
    """A TTree with an entry for each row. The record and the flags' bits are strings beside it."""
    with path.open("w+b") as stream, uproot.recreate(stream) as file:
        for number, piece in enumerate(pieces):
            branches = _branches(piece)
            if number == 0:
                file.mktree(TREE, {name: values.type.content for name, values in branches.items()})
            if len(piece):
                file[TREE].extend(branches)
        file["flag_bits"] = json.dumps(_BITS)
        if text := (schema.metadata or {}).get(record.KEY.encode()):
            file[record.KEY] = text.decode()


def _is_single(leaf: Leaf) -> bool:
    """A list of at most one value, as in a vector branch filled once an event, is a column too."""
    if leaf.sizes == (None,):
        return ak.max(ak.num(leaf.read(0, _SURVEYED)), initial=0, mask_identity=False) == 1
    return leaf.sizes in ((), (1,))


def _column(name: str, leaf: Leaf, start: int, stop: int) -> pa.Array:
    values = leaf.read(start, stop)
    if leaf.sizes:
        require(ak.all(ak.num(values) <= 1), f"its branch {name} has one value in some entries, and several in others.")
        values = ak.firsts(values)
    column = ak.to_arrow(values, extensionarray=False)
    return pc.if_else(pc.equal(column, int(MISSING_MARK)), None, column) if column.type == pa.int64() else column


def _identity(file: Any, entries: int) -> dict[str, np.ndarray]:
    events = Tree(file[_EVENT_TREE])
    require(events.entries == entries, f"its {_EVENT_TREE} has {events.entries} entries, and its detector {entries}.")
    branches = {ours: events.leaves[theirs] for theirs, ours in _EVENT_BRANCHES.items() if theirs in events.leaves}
    columns = {name: leaf.read(0, entries).to_numpy() for name, leaf in branches.items()}
    if (category := columns.pop("category", None)) is not None:
        columns.setdefault("trigger_type", _trigger_types(category))
    return columns | {name: whole_if_possible(columns[name]) for name in IDENTITY if name in columns}


def _trigger_types(category: np.ndarray) -> np.ndarray:
    """Physics is category 0 and randoms are 1. From RevD data CDMSBats gives both 1, and test signals their type."""
    random = (category == _RANDOM_CATEGORY) & (category == 0).any()
    return np.select([is_test_signal(category), random], [category, RANDOM_TRIGGER], PHYSICS_TRIGGER)


def _branches(piece: pa.Table) -> dict[str, ak.Array]:
    branches = {}
    for name, values in zip(piece.column_names, piece.columns, strict=True):
        branch = re.sub(r"\W", "_", name, flags=re.ASCII) or "_"
        require(branch not in branches, f"two columns would both become the branch {branch}. Rename one.")
        if name != STAMP:  # the record says the same once
            branches[branch] = _as_branch(values)
    if "flags" in branches:
        flags = pc.dictionary_encode(_as_text(piece["flags"]))
        masks = np.array([_mask_of(text) for text in flags.dictionary.to_pylist()], np.uint32)
        branches[_MASK] = ak.from_numpy(masks[flags.indices.to_numpy()])
    return branches


def _mask_of(flags: str) -> int:
    reasons = {mark.partition(":")[0].strip() for mark in flags.split("|")} - {""}
    return sum({_BITS.get(reason, Flag.OTHER.value) for reason in reasons})


def _as_branch(values: pa.ChunkedArray) -> ak.Array:
    if pa.types.is_floating(values.type):
        return ak.from_numpy(values.cast(pa.float64()).to_numpy())
    if pa.types.is_integer(values.type) or pa.types.is_boolean(values.type):
        return ak.from_numpy(values.cast(pa.int64(), safe=False).fill_null(int(MISSING_MARK)).to_numpy())
    return ak.drop_none(ak.from_arrow(_as_text(values)))


def _as_text(values: pa.ChunkedArray) -> pa.Array:
    return values.cast(pa.large_string()).fill_null("").combine_chunks()
