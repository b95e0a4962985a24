"""Linear algebra for kernels, in the forms that are exact, safe and quick on every device."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from cdms_jax.runtime.devices import has_only_cpus, on_cpu

_FOLDS = 8
_MOST_SUMMED = 32  # XLA fuses a sum of so many values with their products. It would store those of a longer one


def matmul(left: Any, right: Any) -> jax.Array:
    """A matrix product at full precision: a GPU would otherwise round float32 inputs to TF32."""
    return jnp.matmul(left, right, precision=jax.lax.Precision.HIGHEST)


def einsum(subscripts: str, *operands: Any) -> jax.Array:
    return jnp.einsum(subscripts, *operands, precision=jax.lax.Precision.HIGHEST)


def dot(left: jax.Array, right: jax.Array) -> jax.Array:
    """Of two long vectors, under `vmap`. XLA would store all the products first, so most are added as they come."""
    size = len(left) // _FOLDS
    parts = [slice(fold * size, (fold + 1) * size) for fold in range(_FOLDS)]
    rest = slice(_FOLDS * size, None)
    folded = sum(left[part] * right[part] for part in parts)
    total = jnp.sum(folded) if size <= _MOST_SUMMED else matmul(folded, jnp.ones(size, left.dtype))
    return total + jnp.sum(left[rest] * right[rest])


def eigh(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    return _unbatched_on_cpu(lambda one: tuple(jnp.linalg.eigh(one)))(matrix)


def solve_positive(matrix: jax.Array, right: jax.Array) -> jax.Array:
    """Solve with a positive definite matrix."""
    return _unbatched_on_cpu(lambda one, other: jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(one), True), other))(
        matrix, right
    )


def _unbatched_on_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    """A batched LAPACK call waits on XLA's thread pool, which deadlocks if every thread is in such a call."""
    return jax.custom_batching.sequential_vmap(function) if has_only_cpus() else function


@jax.custom_batching.custom_vmap
def any_mapped(flag: jax.Array) -> jax.Array:
    """Whether the flag is set for any item of the `vmap`s round this call.

    A loop on this condition runs all items to the end, and is spared a pass over its state to hold the finished ones.
    """
    return flag


any_mapped.def_vmap(lambda _size, _batched, flags: (any_mapped(flags.any()), False))


def gather(values: jax.Array, rows: jax.Array) -> jax.Array:
    """`values[rows]`, for rows that are known to exist."""
    return values.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


def map_items[R](function: Callable[[Any], R], items: Any) -> R:
    """All at once on an accelerator. On a CPU one after another, which keeps each one's work in the cache."""
    return jax.lax.map(function, items) if on_cpu() else jax.vmap(function)(items)
