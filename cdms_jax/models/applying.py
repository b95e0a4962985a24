"""One estimate from all of a model's seeds."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cdms_jax.models.base import Estimate, Model, Params

_SEEDS_TOGETHER = 64


def each_seed(model: Model, params: Params, x: Float[Array, "event feature"]) -> Estimate:
    """With a leading seed axis."""
    return jax.lax.map(lambda one: model.predict(one, x), params, batch_size=_SEEDS_TOGETHER)


def pooled(seeds: Estimate) -> Estimate:
    """The seeds' mean. Spreads are pooled as variances, and a model that has none gets a spread of 1."""
    mean = jax.tree.map(lambda values: values.mean(axis=0), seeds)
    spreads = {
        name: jnp.sqrt((values**2).mean(axis=0))
        for name, values in seeds._asdict().items()
        if name.endswith("spread") and values is not None
    }
    return mean._replace(**{"spread": jnp.ones_like(mean.position)} | spreads)
