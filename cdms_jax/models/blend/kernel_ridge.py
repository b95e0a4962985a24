"""Ridge regression on the features and on Gaussian bumps round a sample of events (Nyström's method)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cdms_jax.runtime import einsum, matmul, solve_positive

CENTRES = 128
_SHARPNESS = 0.4  # of a bump, over the mean squared distance a feature
_LINEAR_PENALTY = 1e-5
_BUMP_PENALTIES = np.array([5e-4, 5e-3])


class Sums(NamedTuple):
    """Means over each run's events of φφᵀ and φyᵀ, for φ = `expand`(x)."""

    square: Float[Array, "run term term"]
    cross: Float[Array, "run term target"]


def expand(x: Float[Array, "event feature"], centres: Float[Array, "centre feature"]) -> Float[Array, "event term"]:
    """A one, the features, and the bumps. Features that a view leaves out are zero."""
    apart = (x**2).sum(axis=1)[:, None] - 2 * matmul(x, centres.T) + (centres**2).sum(axis=1)[None]
    bumps = jnp.exp(-_SHARPNESS * apart / jnp.maximum((centres**2).sum(axis=1).mean(), 1e-12))
    return jnp.hstack([jnp.ones((len(x), 1)), x, bumps])


def run_sums(
    x: Float[Array, "run event feature"],
    y: Float[Array, "run event target"],
    weight: Float[Array, "run event"],
    centres: Array,
) -> Sums:
    def one(run: tuple[Array, Array, Array]) -> Sums:
        terms = expand(run[0], centres)
        weighted = (terms * run[2][:, None]).T
        return Sums(matmul(weighted, terms), matmul(weighted, run[1]))

    return jax.lax.map(one, (x, y, weight))


def fit(sums: Sums, present: Float[Array, " run"], centres: Array) -> Float[Array, "penalty term target"]:
    """Every run counts the same, whatever its number of events."""
    square, cross = (einsum("r,rij->ij", present / present.sum(), part) for part in sums)
    roughness = expand(centres, centres)[:, -len(centres) :] + 1e-6 * jnp.eye(len(centres))
    linear = jnp.diag(jnp.concatenate([jnp.zeros(1), jnp.full(centres.shape[1], _LINEAR_PENALTY)]))

    def solve(penalty: Array) -> Array:
        matrix = square + jax.scipy.linalg.block_diag(linear, penalty * roughness)
        return solve_positive(matrix, cross)

    return jax.lax.map(solve, _BUMP_PENALTIES)


def predict(x: Float[Array, "event feature"], centres: Array, weights: Array) -> Float[Array, "penalty event target"]:
    return einsum("ei,pit->pet", expand(x, centres), weights)
