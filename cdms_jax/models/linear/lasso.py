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
from jaxtyping import Array, Float, Int

from cdms_jax.models.linear.base import Linear
from cdms_jax.models.moments import Moments
from cdms_jax.runtime import any_mapped, matmul
from cdms_jax.settings import require_positive

_GAP = 1e-12  # as a share of the target's variance
_ROUNDING = 8 * np.finfo(float).eps  # of the gap, for each unit of ‖w‖₁²
_ENTRY_MARGIN = 1e-11  # keeps a feature that has just left, with a slope of α to rounding, from coming back
_SMALLEST_PIVOT = 1e-9  # damps the step when a feature enters that the support already spans
_NEARLY_ZERO = 1e-100  # keeps a weight's sign, and so its place in the support, until its own sweep
_STEPS_A_FEATURE = 200
_NONE = -1


class _Problem(NamedTuple):
    gram: Float[Array, "feature feature"]
    cross: Float[Array, " feature"]
    variance: Float[Array, ""]  # the target's
    strengths: Float[Array, " strength"]


class _Support(NamedTuple):
    weights: Float[Array, " feature"]
    swept: Float[Array, "feature feature"]  # the Gram matrix swept on the support; that block is minus its inverse
    leaving: Int[Array, ""]  # the feature that the last Newton step took to zero, if it stopped short


class _State(NamedTuple):
    support: _Support
    answers: Float[Array, "strength feature"]
    solved: Int[Array, ""]  # strengths finished
    steps: Int[Array, ""]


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
    problem = _Problem(gram, cross, variance, strengths)
    most_steps = _STEPS_A_FEATURE * (len(cross) + len(strengths))
    start = _State(
        support=_Support(jnp.zeros_like(cross), gram, leaving=jnp.array(_NONE)),
        answers=jnp.full((len(strengths), len(cross)), jnp.nan),
        solved=jnp.array(0),
        steps=jnp.array(0),
    )

    def unfinished(state: _State) -> Array:
        # Further steps leave the answers of a finished problem as they are.
        return any_mapped(state.solved < len(strengths)) & (state.steps < most_steps)

    return jax.lax.while_loop(unfinished, functools.partial(_step, problem), start).answers


def _step(problem: _Problem, state: _State) -> _State:
    weights = state.support.weights
    slope = problem.cross - matmul(weights[None], problem.gram)[0]
    done = _has_converged(problem, weights, slope, problem.strengths[state.solved])
    answered = done & (jnp.arange(len(problem.strengths)) == state.solved)
    answers = jnp.where(answered[:, None], weights[None], state.answers)
    alpha = problem.strengths[state.solved + done]
    support, slope = _change_support(problem.gram, state.support, slope, alpha, may_enter=~done)
    support = _line_search(support, _newton_step(support, slope, alpha))
    return _State(support, answers, state.solved + done, state.steps + 1)


def _has_converged(problem: _Problem, weights: Array, slope: Array, alpha: Array) -> Array:
    residual_variance = problem.variance - ((problem.cross + slope) * weights).sum()
    tolerance = _GAP * problem.variance + _ROUNDING * jnp.abs(weights).sum() ** 2
    return duality_gap(weights, slope, residual_variance, alpha) <= tolerance


def _change_support(
    gram: Array, support: _Support, slope: Array, alpha: Array, may_enter: Array
) -> tuple[_Support, Array]:
    """Sweep out the feature that is leaving; or else, by a proximal step, bring in the one that most wants to."""
    excess = jnp.where(support.weights == 0, jnp.abs(slope) - alpha * (1 + _ENTRY_MARGIN), 0.0)
    enters = may_enter & (support.leaving == _NONE) & (excess.max() > 0)
    pivot = jnp.where(enters, excess.argmax(), support.leaving)
    proximal = jnp.where(enters, jnp.sign(slope[pivot]) * excess[pivot] / gram[pivot, pivot], 0.0)
    weights = jnp.where(jnp.arange(len(slope)) == pivot, proximal, support.weights)
    swept = _sweep(support.swept, pivot, enters)
    return _Support(weights, swept, support.leaving), slope - proximal * gram[pivot]


def _newton_step(support: _Support, slope: Array, alpha: Array) -> Float[Array, " feature"]:
    """To the minimum on the support, if no weight changed its sign."""
    outside = support.weights == 0
    pull = jnp.where(outside, 0.0, slope - alpha * jnp.sign(support.weights))
    return jnp.where(outside, 0.0, -matmul(pull[None], support.swept)[0])


def _line_search(support: _Support, step: Array) -> _Support:
    """Take the step, or as much of it as brings the first weight to zero."""
    weights = support.weights
    room = jnp.where(weights * step < 0, -weights / step, jnp.inf)
    leaving = jnp.where(room.min() > 1, _NONE, room.argmin())
    moved = weights + jnp.minimum(room.min(), 1) * step
    moved = jnp.where(moved * weights > 0, moved, jnp.sign(weights) * _NEARLY_ZERO)
    return _Support(jnp.where(jnp.arange(len(weights)) == leaving, 0.0, moved), support.swept, leaving)


def _sweep(matrix: Array, pivot: Array, enters: Array) -> Array:
    """Sweep a feature into the support or out of it. A pivot of _NONE changes nothing."""
    at = jnp.arange(len(matrix)) == pivot
    diagonal = jnp.where(enters, jnp.maximum(matrix[pivot, pivot], _SMALLEST_PIVOT), matrix[pivot, pivot])
    column = jnp.where(at, jnp.where(enters, -1.0, 1.0), matrix[pivot])
    scaled = jnp.where(pivot >= 0, column / diagonal, 0.0)
    return jnp.where(at[:, None] | at[None], 0.0, matrix) - column[:, None] * scaled[None]
