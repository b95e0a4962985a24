"""The straight member: least squares on all features, and on those that survive pruning, weighted by merit."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from cdms_jax.models.blend.folds import RIVAL_POWER, Errors, left_out_errors, merit
from cdms_jax.models.blend.nodes import frame_of
from cdms_jax.models.blend.runs import Seen
from cdms_jax.models.linear.pruned import Pruned, prune_split
from cdms_jax.models.moments import Moments
from cdms_jax.runtime import einsum, matmul, solve_positive

# Limits on the variance inflation factor: the paper's, and one that drops only duplicates.
_THRESHOLDS = (Pruned.threshold, 1e7)
_JITTER = 1e-10  # a fold may hold a feature constant that the whole split does not


class Line(NamedTuple):
    slopes: Float[Array, "feature target"]
    intercept: Float[Array, " target"]  # at the centre
    squared_error: Float[Array, ""]  # at all runs that were left out
    variance: Float[Array, " target"]


def fit_line(seen: Seen, centre: Float[Array, " feature"]) -> Line:
    features = len(centre)
    deviation = seen.deviation()[:features]
    standard = seen.mapped(jnp.diag(1 / deviation))
    whole = _moments(standard, seen.present, deviation)
    prunings = jax.vmap(lambda threshold: prune_split(threshold, False, whole))(jnp.array(_THRESHOLDS))

    def errors_at(trained: Array, tested: Array) -> Errors:
        moments = _moments(standard, trained, deviation)
        return jax.vmap(lambda kept: _errors(standard, moments, kept, tested))(prunings.kept)

    frame = frame_of(seen.mean[:, features:], seen.present)
    overall, inside = left_out_errors(errors_at, seen.present, frame.inside)
    squared_error = overall.total.sum(axis=1)
    weight = merit(squared_error, RIVAL_POWER)
    slopes = einsum("p,pft->ft", weight, prunings.weights)
    intercept = whole.target_mean + matmul(centre / deviation - whole.mean, slopes)
    return Line(slopes / deviation[:, None], intercept, matmul(weight, squared_error), matmul(weight, inside.total))


def _moments(seen: Seen, trained: Float[Array, " slot"], deviation: Float[Array, " feature"]) -> Moments:
    features = len(deviation)
    count = seen.events * trained
    share = count / jnp.maximum(count.sum(), 1)
    mean = matmul(share, seen.mean)
    apart = seen.mean - mean[None]
    covariance = seen.within + matmul(apart.T * share[None], apart)
    return Moments(
        count=count.sum(),
        mean=mean[:features],
        scale=deviation,
        gram=covariance[:features, :features],
        cross=covariance[:features, features:],
        target_mean=mean[features:],
        target_variance=jnp.diag(covariance)[features:],
    )


def _errors(seen: Seen, moments: Moments, kept: Bool[Array, " feature"], tested: Array) -> Errors:
    gram = moments.gram * jnp.outer(kept, kept) + jnp.diag(jnp.where(kept, _JITTER, 1))
    slopes = solve_positive(gram, moments.cross * kept[:, None])
    to_error = jnp.vstack([slopes, -jnp.eye(slopes.shape[1])])
    offset = matmul(seen.mean[tested] - jnp.concatenate([moments.mean, moments.target_mean])[None], to_error)
    scatter = (matmul(seen.within, to_error) * to_error).sum(axis=0)
    return Errors(offset**2, jnp.broadcast_to(scatter, offset.shape))
