"""A batch of traces that a CPU's kernels read where it lies, whatever its alignment."""

import math
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from cdms_jax import runtime
from cdms_jax.io.buffers import surrounding


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Uncopied:
    memory: Any  # flat
    start: Any  # of the first trace in it
    shape: tuple[int, ...] = field(metadata={"static": True})

    @classmethod
    def of(cls, traces: np.ndarray) -> Uncopied:
        memory, start = surrounding(traces)
        return cls(memory, np.int32(start), traces.shape)

    def __len__(self) -> int:
        return self.shape[0]


def count_events(batch: Any) -> int:
    return len(jax.tree.leaves(batch, is_leaf=_is_uncopied)[0])


def gather_events(batch: Any, rows: jax.Array) -> Any:
    """These rows of every array in a tree, `Uncopied` or plain."""

    def gather(leaf: Any) -> jax.Array:
        if not _is_uncopied(leaf):
            return runtime.gather(leaf, rows)
        size = math.prod(leaf.shape[1:])
        flat = jax.vmap(lambda row: jax.lax.dynamic_slice_in_dim(leaf.memory, leaf.start + row * size, size))(rows)
        return flat.reshape(len(rows), *leaf.shape[1:])

    return jax.tree.map(gather, batch, is_leaf=_is_uncopied)


def _is_uncopied(leaf: Any) -> bool:
    return isinstance(leaf, Uncopied)
