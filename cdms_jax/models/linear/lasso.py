"""The Lasso, by proximal coordinate steps with a Newton step on the support.

Proximal steps alone need more than 200,000 iterations on these features at small α. Here a proximal
step only brings in the feature that most violates optimality; a Newton step then solves for the whole
support, stopping where a weight reaches zero. The support's inverse Gram matrix is kept up by rank-one
sweeps, and each strength starts from the answer for the one before.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cdms_jax.models.linear.base import Linear
from cdms_jax.models.moments import Moments
from cdms_jax.settings import require_positive

_GAP = 1e-12  # as a share of the target's variance
_SMALLEST_PIVOT = 1e-9  # damps the step when a feature enters that the support already spans
_STEPS_A_FEATURE = 200


class _State(NamedTuple):
    weights: Array
    swept: Array  # the Gram matrix swept on the support; its support block is minus the inverse
    leaving: Array  # the feature that the last Newton step took to zero, or −1
    settled: Array  # whether that step went all the way
    solved: Array  # strengths finished
    answers: Array
    steps: Array


@dataclass(frozen=True)
class Lasso(Linear):
    """Minimises ‖r‖²/2N + α‖w‖₁, as scikit-learn does, with the target in units of `target_scale_mm`."""

    kind = "lasso"
    alpha: float = 1e-4
    target_scale_mm: float = 41.9  # the paper's unit, which gives its α their meaning

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "model.", "alpha", "target_scale_mm")

    @property
    def strength(self) -> float:
        return self.alpha

    def penalties(self, alphas: np.ndarray) -> np.ndarray:
        return alphas * self.target_scale_mm

    @staticmethod
    def solve(moments: Moments, strengths: Float[Array, " strength"]) -> Float[Array, "strength feature target"]:
        one_target = functools.partial(_solve, moments.gram, strengths)
        return jax.vmap(one_target, in_axes=(1, 0), out_axes=2)(moments.cross, moments.target_variance)


def duality_gap(weights: Array, slope: Array, residual_variance: Array, alpha: Array) -> Array:
    """A bound on how far the objective is above its minimum. `slope` is Xᵀr / N."""
    feasible = alpha / jnp.maximum(jnp.abs(slope).max(), alpha)
    return residual_variance * (1 - feasible) ** 2 / 2 + (alpha * jnp.abs(weights) - feasible * slope * weights).sum()


def _solve(gram: Array, strengths: Array, cross: Array, variance: Array) -> Float[Array, "strength feature"]:
    index, count = jnp.arange(len(cross)), len(strengths)

    def step(state: _State) -> _State:
        weights = state.weights
        slope = cross - (gram * weights[None]).sum(axis=1)
        gap = duality_gap(weights, slope, variance - ((cross + slope) * weights).sum(), strengths[state.solved])
        rounding = 8 * jnp.finfo(float).eps * jnp.abs(weights).sum() ** 2
        done = (gap <= _GAP * variance + rounding) & (state.solved < count)
        answers = jnp.where((done & (jnp.arange(count) == state.solved))[:, None], weights[None], state.answers)
        alpha = strengths[state.solved + done]

        excess = jnp.where(weights == 0, jnp.abs(slope) - alpha * (1 + 1e-11), 0.0)
        enters = state.settled & ~done & (excess.max() > 0)
        pivot = jnp.where(enters, excess.argmax(), state.leaving)
        proximal = jnp.where(enters, jnp.sign(slope[pivot]) * excess[pivot] / gram[pivot, pivot], 0.0)
        weights, slope = jnp.where(index == pivot, proximal, weights), slope - proximal * gram[pivot]
        swept = _sweep(state.swept, pivot, enters)

        pull = jnp.where(weights == 0, 0.0, slope - alpha * jnp.sign(weights))
        newton = jnp.where(weights == 0, 0.0, -(swept * pull[None]).sum(axis=1))
        room = jnp.where(weights * newton < 0, -weights / newton, jnp.inf)
        settled = room.min() > 1
        leaving = jnp.where(settled, -1, room.argmin())
        moved = weights + jnp.minimum(room.min(), 1) * newton
        # Of weights that reach zero together, all but one wait for their own sweep.
        moved = jnp.where(moved * weights > 0, moved, jnp.sign(weights) * 1e-100)
        weights = jnp.where(index == leaving, 0.0, moved)
        return _State(weights, swept, leaving, settled, state.solved + done, answers, state.steps + 1)

    def unfinished(state: _State) -> Array:
        return (state.solved < count) & (state.steps < _STEPS_A_FEATURE * (len(cross) + count))

    none, zero = jnp.array(-1), jnp.array(0)
    start = _State(0 * cross, gram, none, jnp.array(True), zero, jnp.full((count, len(cross)), jnp.nan), zero)
    return jax.lax.while_loop(unfinished, step, start).answers


def _sweep(matrix: Array, pivot: Array, enters: Array) -> Array:
    """Sweep a feature into the support or out of it. A pivot of −1 changes nothing."""
    at = jnp.arange(len(matrix)) == pivot
    diagonal = jnp.where(enters, jnp.maximum(matrix[pivot, pivot], _SMALLEST_PIVOT), matrix[pivot, pivot])
    column = jnp.where(at, jnp.where(enters, -1.0, 1.0), matrix[pivot])
    scaled = jnp.where(pivot >= 0, column / diagonal, 0.0)
    return jnp.where(at[:, None] | at[None], 0.0, matrix) - column[:, None] * scaled[None]
