"""Prediction with a `blend` that version 0.1.0 stored: two forward models and some kernel ridge regressions."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cdms_jax.models.base import Estimate, Params
from cdms_jax.runtime import einsum, matmul

_SHARPNESS = 0.4  # of a regression's bumps, over the mean squared distance a feature


def wrote(params: Params) -> bool:
    return "basis" in params


def predict(params: Params, x: Float[Array, "event feature"]) -> Estimate:
    members = params["members"]
    standard = matmul(x - params["mean"][None], params["basis"])
    forward, variance = jax.vmap(_forward, in_axes=(0, None))(members["forward"], standard)
    views = zip(members["views"], members["centres"], members["ridge"], strict=True)
    ridge = jnp.concatenate([_ridge(standard * view[None], centres, weights) for view, centres, weights in views])
    means = jnp.concatenate([forward, ridge])
    variances = jnp.concatenate([variance, jnp.broadcast_to(params["error"][len(forward) :, None], ridge.shape)])
    weight = params["weight"][:, None, None]
    position = (weight * means).sum(axis=0)
    return Estimate(position, jnp.sqrt((weight * (variances + (means - position[None]) ** 2)).sum(axis=0)))


def _forward(model: Params, x: Array) -> tuple[Float[Array, "event target"], Float[Array, "event target"]]:
    residual = matmul(x - model["centre"][None], model["projection"])[:, None] - model["curve"][None]
    misfit = (residual**2 * model["precision"][None]).sum(axis=2)
    drive = einsum("ena,nat->ent", residual, model["pull"])
    shift = einsum("ntu,enu->ent", model["covariance"], drive)
    weight = jax.nn.softmax(model["log_weight"][None] + ((shift * drive).sum(axis=2) - misfit) / 2, axis=1)[..., None]
    place = model["nodes"][None] + shift
    mean = (weight * place).sum(axis=1)
    within = jnp.diagonal(model["covariance"], axis1=1, axis2=2)[None]
    return mean, (weight * ((place - mean[:, None]) ** 2 + within)).sum(axis=1)


def _ridge(x: Array, centres: Array, weights: Array) -> Float[Array, "penalty event target"]:
    sizes = (centres**2).sum(axis=1)
    apart = (x**2).sum(axis=1)[:, None] - 2 * matmul(x, centres.T) + sizes[None]
    bumps = jnp.exp(-_SHARPNESS * apart / jnp.maximum(sizes.mean(), 1e-12))
    return einsum("ei,pit->pet", jnp.hstack([jnp.ones((len(x), 1)), x, bumps]), weights)
