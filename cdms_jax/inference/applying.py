"""Applying a model's seeds to many events, a fixed number at a time."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cdms_jax import runtime
from cdms_jax.models.base import Estimate, Model, Params

T = TypeVar("T")

_SEEDS_TOGETHER = 10


def in_chunks(
    kernel: Callable[[Any, Any], T], shared: Any, x: Float[np.ndarray, "event feature"]
) -> Iterator[tuple[slice, T]]:
    """A float64 kernel's results for each stretch of events."""
    size = runtime.batch_size(2**16, cpu=1024, most=2**13 if len(x) <= 2**13 else 2**16)
    resident = runtime.to_device(shared)

    def run(start: int) -> tuple[slice, T]:
        some = x[start : start + size]
        return slice(start, start + len(some)), runtime.take(
            runtime.in_float64(kernel, resident, runtime.padded(some, size)), slice(len(some))
        )

    return runtime.in_threads(run, range(0, len(x), size))


def each_seed(model: Model, params: Params, x: Array) -> Estimate:
    """Positions (event, seed, target), and the seeds' pooled spread (event, target), which is 1 if the model
    has none.
    """
    position, spread = jax.lax.map(lambda one: model.predict(one, x), params, batch_size=_SEEDS_TOGETHER)
    pooled = jnp.ones_like(position[0]) if spread is None else jnp.sqrt((spread**2).mean(axis=0))
    return Estimate(jnp.moveaxis(position, 0, 1), pooled)


@functools.cache
def seeds_kernel(model: Model) -> Callable[[Params, Any], Estimate]:
    return runtime.compile_sharded(functools.partial(each_seed, model))
