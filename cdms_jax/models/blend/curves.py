"""A smooth curve through the runs' mean features, and how a new run's events scatter about it."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from cdms_jax.runtime import einsum, matmul, solve_positive


class Smoothness(NamedTuple):
    """Of a Gaussian process that is a straight line plus a squared exponential, in units of half the scan."""

    length: Float[Array, "..."]
    nugget: Float[Array, "..."]  # the variance of the runs' offsets over the curve's


class Pooling(NamedTuple):
    """A dozen runs show few of the offsets that a new one may have. Their covariance is a sum of three guesses."""

    as_seen: Float[Array, "..."]  # the offsets that were seen
    by_channel: Float[Array, "..."]  # the same, with the channels independent
    like_events: Float[Array, "..."]  # the events' scatter, scaled to the offsets' size


class Curve(NamedTuple):
    smoothness: Smoothness
    positions: Float[Array, "slot target"]
    present: Float[Array, " slot"]
    centre: Float[Array, " feature"]
    inverse: Float[Array, "slot slot"]  # of the kernel matrix with its nugget
    weights: Float[Array, "slot feature"]

    def at(
        self, points: Float[Array, "point target"]
    ) -> tuple[Float[Array, "point feature"], Float[Array, "point target feature"]]:
        """The curve, and its slope."""
        kernel, slope = _kernel(points, self.positions, self.smoothness.length)
        return self.centre[None] + matmul(kernel, self.weights), einsum("pst,sf->ptf", slope, self.weights)

    def offsets(self) -> Float[Array, "feature feature"]:
        """The mean square of each run's offset from the curve through the others."""
        offsets = self.weights / jnp.diag(self.inverse)[:, None]
        return matmul(offsets.T, offsets) / _count(self.present)

    def doubt(self, points: Float[Array, "point target"], runs: Float[Array, " slot"]) -> Float[Array, " point"]:
        """The variance of a new run's offset at these points, over its mean at these runs when left out."""
        kernel = _kernel(points, self.positions, self.smoothness.length)[0] * self.present[None]
        prior = 1 + (points**2).sum(axis=1) + self.smoothness.nugget
        variance = prior - (matmul(kernel, self.inverse) * kernel).sum(axis=1)
        return variance * runs.sum() / (runs / jnp.diag(self.inverse)).sum()


def fit_curve(
    smoothness: Smoothness,
    positions: Float[Array, "slot target"],
    means: Float[Array, "slot feature"],
    present: Float[Array, " slot"],
) -> Curve:
    identity = jnp.eye(len(present))
    kernel = _kernel(positions, positions, smoothness.length)[0] * jnp.outer(present, present)
    inverse = solve_positive(kernel + smoothness.nugget * identity, identity)
    centre = matmul(present, means) / _count(present)
    weights = matmul(inverse, (means - centre[None]) * present[:, None])
    return Curve(smoothness, positions, present, centre, inverse, weights)


class Scatter(NamedTuple):
    """Of events within their runs."""

    covariance: Float[Array, "feature feature"]
    precision: Float[Array, "feature feature"]
    same_channel: Float[Array, "feature feature"]

    def with_offsets(
        self, offsets: Float[Array, "feature feature"], pooling: Pooling
    ) -> Float[Array, "feature feature"]:
        """The covariance of a new run's events about the curve."""
        size = (self.precision * offsets).sum() / len(offsets)
        own = (1 + pooling.like_events * size) * self.covariance
        return own + (pooling.as_seen + pooling.by_channel * self.same_channel) * offsets


def _kernel(
    points: Float[Array, "point target"], positions: Float[Array, "slot target"], length: Float[Array, ""]
) -> tuple[Float[Array, "point slot"], Float[Array, "point slot target"]]:
    """The kernel, and its slope at the points."""
    apart = (points[:, None] - positions[None]) / length
    bump = jnp.exp(-(apart**2).sum(axis=2) / 2)
    return bump + matmul(points, positions.T), positions[None] - apart * bump[..., None] / length


def _count(present: Float[Array, " slot"]) -> Float[Array, ""]:
    return jnp.maximum(present.sum(), 1)
