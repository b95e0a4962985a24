"""The errors of whole grids of linear fits."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from cdms_jax import runtime

_SPLITS_ON_A_CORE = 5


def linear_rmse(
    x: Float[np.ndarray, "event feature"],
    y: Float[np.ndarray, "event 1"],
    slopes: Float[np.ndarray, "split variant feature"],
    offsets: Float[np.ndarray, "split variant"],
    validation: Bool[np.ndarray, "split event"],
    held: Bool[np.ndarray, " event"],
) -> Float[np.ndarray, "3 split variant"]:
    """On the training, validation and held-out events."""
    table = runtime.to_device((x, y, held))
    kernel = rmse_kernel()

    def run(splits: np.ndarray) -> np.ndarray:
        return runtime.in_float64(kernel, table, (slopes[splits], offsets[splits], validation[splits]))

    size = runtime.batch_size(16 * len(x) * slopes.shape[1], cpu=_SPLITS_ON_A_CORE, most=len(slopes))
    return np.moveaxis(runtime.over_groups(run, len(slopes), size), 1, 0)


@functools.cache
def rmse_kernel() -> Callable[[Any, Any], Array]:
    def one_split(table: tuple[Array, Array, Array], split: tuple[Array, Array, Array]) -> Array:
        x, y, held = table
        slopes, offsets, validation = split
        squares = (runtime.matmul(x, slopes.T) + offsets[None] - y) ** 2
        parts = jnp.stack([~held & ~validation, ~held & validation, held]).astype(squares.dtype)
        return jnp.sqrt(runtime.matmul(parts, squares) / parts.sum(axis=1, keepdims=True))

    return runtime.compile_sharded(lambda table, splits: runtime.map_items(functools.partial(one_split, table), splits))
