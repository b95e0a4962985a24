"""The forward model: features = curve(position) + the run's offset + the event's scatter.

The position's posterior is a mixture over nodes spread across the scan. The curve is straight within
each node's cell, so the answer is as fine as the data allow, however coarse the nodes are.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cdms_jax.models.blend import curves
from cdms_jax.runtime import eigh, einsum, matmul, solve_positive

_NODES_AN_AXIS = {1: 32, 2: 15, 3: 8}
_MARGIN = 0.4  # of nodes beyond the scan, in units of half its extent
_TAIL = 0.2  # the prior falls by a factor e over this distance beyond the scan
_MOST_AXES = 24
_ROUNDS = 2


class Variant(NamedTuple):
    log_prior: Any  # of the curve's smoothness
    # The covariance of run offsets is a sum of four estimates, with these weights: the events' own
    # scatter scaled up; the offsets seen within each channel; the offsets seen as they are; and, for
    # offsets of a kind not yet seen, each feature's own scatter.
    pooling: Any


VARIANTS = Variant(np.stack([curves.ADAPTIVE, curves.STIFF]), np.array([[0.3, 1.0, 0.5, 0.0], [0.3, 0.0, 1.0, 0.03]]))


class Forward(NamedTuple):
    centre: Float[Array, " feature"]
    projection: Float[Array, "feature axis"]
    nodes: Float[Array, "node target"]
    curve: Float[Array, "node axis"]
    precision: Float[Array, "node axis"]
    pull: Float[Array, "node axis target"]  # the curve's slope times the precision
    covariance: Float[Array, "node target target"]  # of the position within a cell
    log_weight: Float[Array, " node"]


def fit(
    positions: Float[Array, "run target"],
    present: Float[Array, " run"],
    means: Float[Array, "run feature"],
    scatter: Float[Array, "feature feature"],
    same_channel: Float[Array, "feature feature"],
) -> Forward:
    """Every variant, along a leading axis."""
    targets = positions.shape[1]
    middle, half, nodes, cell, log_prior = _nodes(positions, present)
    steps = 1e-4 * jnp.vstack([jnp.zeros(targets), jnp.eye(targets)])
    basis = curves.smoother(
        (positions - middle[None]) / half, present, (nodes[None] + steps[:, None]).reshape(-1, targets)
    )
    centre = matmul(present, means) / present.sum()
    means = (means - centre[None]) * present[:, None]
    inverse_scatter = solve_positive(scatter, jnp.eye(len(scatter)))

    def principal(covariance: Array) -> tuple[Array, Array, Array]:
        """Axes of unit noise along which the means differ: features to axes, back, and the means on them."""
        solved = solve_positive(covariance, means.T)
        values, vectors = eigh(matmul(means, solved))
        values, vectors = values[-_MOST_AXES:], vectors[:, -_MOST_AXES:]
        vectors *= jnp.where(values > 1e-12 * values[-1] + 1e-30, jnp.abs(values) ** -0.5, 0)[None]
        return matmul(solved, vectors), matmul(vectors.T, means), vectors * values[None]

    def one(variant: Variant) -> Forward:
        def with_offsets(round_: int, covariance: Array) -> Array:
            _, back, scores = principal(covariance)
            offsets = matmul(curves.fit_curves(basis, scores, variant.log_prior).offsets, back)
            seen = matmul(offsets.T, offsets) / present.sum()
            scaled = (inverse_scatter * seen).sum() / len(seen) * scatter
            return scatter + einsum(
                "p,pij->ij",
                variant.pooling,
                jnp.stack([scaled, seen * same_channel, seen, jnp.diag(jnp.diag(scatter))]),
            )

        projection, _, scores = principal(jax.lax.fori_loop(0, _ROUNDS, with_offsets, scatter))
        fitted = curves.fit_curves(basis, scores, variant.log_prior)
        curve = fitted.mean.reshape(len(steps), len(nodes), -1)
        slope = jnp.moveaxis(curve[1:] - curve[:1], 0, 2) / (1e-4 * half)
        precision = 1 / (1 + fitted.variance[: len(nodes)])
        pull = slope * precision[..., None]
        information = einsum("nat,nau->ntu", pull, slope) + jnp.diag((cell * half) ** -2)[None]
        covariance, log_determinant = jax.vmap(_small_inverse)(information)
        log_weight = log_prior + (jnp.log(precision).sum(axis=1) - log_determinant) / 2
        return Forward(
            centre, projection, middle[None] + half * nodes, curve[0], precision, pull, covariance, log_weight
        )

    return jax.lax.map(one, jax.tree.map(jnp.asarray, VARIANTS))


def posterior(
    model: Forward, x: Float[Array, "event feature"]
) -> tuple[Float[Array, "event target"], Float[Array, "event target"]]:
    """The position's mean and variance."""
    z = matmul(x, model.projection) - matmul(model.centre, model.projection)[None]
    weighted = model.curve * model.precision
    misfit = matmul(z**2, model.precision.T) - 2 * matmul(z, weighted.T) + (weighted * model.curve).sum(axis=1)[None]
    drive = einsum("ea,nat->ten", z, model.pull) - einsum("na,nat->tn", model.curve, model.pull)[:, None]
    shift = (jnp.moveaxis(model.covariance, 0, 2)[:, :, None] * drive[None]).sum(axis=1)
    weight = jax.nn.softmax(model.log_weight[None] + ((shift * drive).sum(axis=0) - misfit) / 2, axis=1)[None]
    place = model.nodes.T[:, None] + shift
    mean = (weight * place).sum(axis=2)
    within = jnp.einsum("ntt->tn", model.covariance)[:, None]
    return mean.T, (weight * ((place - mean[..., None]) ** 2 + within)).sum(axis=2).T


def _small_inverse(matrix: Array) -> tuple[Array, Array]:
    """By Gauss-Jordan elimination, with the log determinant. LAPACK would take one call for each node."""
    rows, log_determinant = jnp.hstack([matrix, jnp.eye(len(matrix))]), jnp.zeros(())
    for index in range(len(matrix)):
        log_determinant += jnp.log(rows[index, index])
        pivot = rows[index] / rows[index, index]
        rows = (rows - jnp.outer(rows[:, index], pivot)).at[index].set(pivot)
    return rows[:, len(matrix) :], log_determinant


def _nodes(positions: Array, present: Array) -> tuple[Array, Array, Array, Array, Array]:
    """The scan's middle and half extent; then, in those units, nodes, their cells' size and their log prior."""
    targets, here = positions.shape[1], present[:, None] > 0
    low, high = (jnp.where(here, positions, jnp.inf).min(axis=0), jnp.where(here, positions, -jnp.inf).max(axis=0))
    middle, half = (low + high) / 2, jnp.maximum((high - low).max() / 2, 1e-6)
    count = _NODES_AN_AXIS[targets]
    lattice = np.stack(np.meshgrid(*[np.linspace(-1, 1, count)] * targets), axis=-1).reshape(-1, targets)
    reach = (high - low) / 2 / half + _MARGIN
    nodes = reach[None] * lattice
    # How far each node lies outside the positions' convex hull, judged along a fan of directions.
    fan = np.stack(np.meshgrid(*[np.array([-2.0, -1, 0, 1, 2])] * targets), axis=-1).reshape(-1, targets)
    fan = (fan / np.maximum(np.linalg.norm(fan, axis=1, keepdims=True), 1)).T
    edge = jnp.where(here, matmul((positions - middle[None]) / half, fan), -jnp.inf).max(axis=0)
    outside = (matmul(nodes, fan) - edge[None]).max(axis=1)
    return middle, half, nodes, 1.2 * reach / (count - 1), -outside / _TAIL
