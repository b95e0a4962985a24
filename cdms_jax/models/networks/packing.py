"""A network's parameters as one vector, so that an update is one operation and not one for each layer."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


class Packing:
    def __init__(self, shapes: Any) -> None:
        named, self._structure = jax.tree.flatten_with_path(shapes)
        self._leaves = [leaf for _, leaf in named]
        sizes = [leaf.size for leaf in self._leaves]
        self._starts = np.cumsum([0, *sizes])
        self.size = sum(sizes)
        # 1 for the weights that penalties and weight decay apply to.
        self.kernels = np.repeat(["kernel" in str(path[-1]) for path, _ in named], sizes).astype(np.float32)

    def packed(self, tree: Any) -> Float[Array, " weight"]:
        return jnp.concatenate([leaf.ravel().astype(jnp.float32) for leaf in jax.tree.leaves(tree)])

    def unpacked(self, weights: Any) -> Any:
        """From a JAX or NumPy array (..., weight)."""
        split: Any = np.split if isinstance(weights, np.ndarray) else jnp.split
        pieces = zip(split(weights, self._starts[1:-1], axis=-1), self._leaves, strict=True)
        leaves = [piece.reshape(piece.shape[:-1] + leaf.shape).astype(leaf.dtype) for piece, leaf in pieces]
        return jax.tree.unflatten(self._structure, leaves)
