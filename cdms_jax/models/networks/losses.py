"""What a network minimises, from a batch's estimates and true positions in mm."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from cdms_jax.errors import require
from cdms_jax.models.base import Estimate
from cdms_jax.models.networks.rates import Rates

_SMALLEST_SQUARE_MM2 = 1e-12  # the root has no slope at zero


def loss_of(loss: Any, estimate: Estimate, true: Float[Array, "event target"], rates: Rates) -> Float[Array, ""]:
    errors = estimate.position - true
    if loss == "rmse":
        return rmse(errors)
    if loss == "mse":
        return _mean_square(errors)
    if loss == "huber":
        return optax.huber_loss(errors, delta=rates.huber_mm).sum(axis=1).mean()
    if loss == "gaussian":
        assert estimate.spread is not None
        return _gaussian(errors, estimate.spread)
    value = jnp.asarray(loss(estimate.position, true))
    require(value.shape == (), f"trainer.loss must return a scalar, not the shape {value.shape}. Take the mean.")
    return value


def rmse(errors: Float[Array, "event target"]) -> Float[Array, ""]:
    return jnp.sqrt(_mean_square(errors) + _SMALLEST_SQUARE_MM2)


def _mean_square(errors: Float[Array, "event target"]) -> Float[Array, ""]:
    return (errors**2).sum() / len(errors)


def _gaussian(errors: Float[Array, "event target"], sigma: Float[Array, "event target"]) -> Float[Array, ""]:
    """The negative log-likelihood, with each event weighted by its σ.

    The weight is held fixed in the slope, so the best σ stays the same. Without it a network explains
    the events that it fits badly by a large σ, and stops learning them.
    """
    surprise = (errors / sigma) ** 2 / 2 + jnp.log(sigma)
    return (jax.lax.stop_gradient(sigma) * surprise).sum(axis=1).mean()
