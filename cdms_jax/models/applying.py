"""One estimate from all of a model's seeds."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cdms_jax import runtime
from cdms_jax.models import own_object
from cdms_jax.models.base import Estimate, Model, Params

_SEEDS_TOGETHER = 64


def compiled[T](model: Model, function: Callable[[Any, Any], T], *, sharded: bool = True) -> Callable[[Any, Any], T]:
    """A function that calls `model.predict`. For a model outside JAX it runs step by step, and its maps are loops.

    A callback from a compiled program would do the same, but deadlocks once every thread of XLA's is in one.
    """
    if model.is_traceable:
        return runtime.compile_sharded(function) if sharded else jax.jit(function)

    def step_by_step(shared: Any, batch: Any) -> T:
        with jax.disable_jit():
            return function(*jax.tree.map(jnp.asarray, (shared, batch)))

    return step_by_step


class Kernels[T]:
    """A cache for one training or one predictor, which draws on the `shared` one for built-in models only.

    A user's model stays equal to itself when a function that it calls is edited, as happens in a notebook.
    """

    def __init__(self, shared: "functools._lru_cache_wrapper[T]") -> None:
        self._shared = shared
        self._private = functools.cache(shared.__wrapped__)

    def of(self, model: Model) -> T:
        return (self._shared if own_object(model) is None else self._private)(model.for_prediction())

    def __reduce__(self) -> tuple[Any, ...]:
        """A run may be sent to another process, without its programs."""
        return Kernels, (self._shared,)


def each_seed(model: Model, params: Params, x: Float[Array, "event feature"]) -> Estimate:
    """With a leading seed axis."""
    together = _SEEDS_TOGETHER if model.is_traceable else None
    return jax.lax.map(lambda one: model.predict(one, x), params, batch_size=together)


def pooled(seeds: Estimate) -> Estimate:
    """The seeds' mean. Spreads are pooled as variances, and a model that has none gets a spread of 1."""
    mean = jax.tree.map(lambda values: values.mean(axis=0), seeds)
    spreads = {
        name: jnp.sqrt((values**2).mean(axis=0))
        for name, values in seeds._asdict().items()
        if name.endswith("spread") and values is not None
    }
    return mean._replace(**{"spread": jnp.ones_like(mean.position)} | spreads)
