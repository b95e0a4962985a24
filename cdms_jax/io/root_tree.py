"""Finding the tree in a ROOT file, for the table and trace readers."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from cdms_jax.errors import CdmsError, listed, require
from cdms_jax.features import canonical, parse


@contextmanager
def open_tree(path: Path, name: str | None, setting: str) -> Iterator[tuple[Any, dict[str, np.dtype]]]:
    """The named tree, or the only one, and the types of its branches of fixed size."""
    import uproot

    try:
        # An open file keeps uproot from taking the path for a URL or for 'file:object'.
        with path.open("rb") as stream, uproot.open(stream, array_cache=None) as file:
            trees = file.keys(cycle=False, filter_classname=["TTree", "TNtuple*"])
            require(trees, "holds no TTree.")
            require(
                name in trees or (name is None and len(trees) == 1),
                f"holds the trees {listed(trees)}. Choose one with {setting}.",
            )
            tree = file[name or trees[0]]
            fixed = (branch for branch in tree.branches if isinstance(branch.interpretation, uproot.AsDtype))
            yield tree, {branch.name: branch.interpretation.to_dtype for branch in fixed}
    except uproot.DeserializationError as error:
        raise CdmsError("is a damaged ROOT file.") from error


def holds_traces(path: Path, name: str | None) -> bool:
    """Whether a tree is one of traces, and not a table with pulse columns."""
    with open_tree(path, name, "table.tree") as (_, types):
        return any(kind.shape for kind in types.values()) and not any(
            not kind.shape and parse(canonical(key)) for key, kind in types.items()
        )
