"""Ridge and ordinary least squares, in closed form."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cdms_jax.models.linear.base import Linear
from cdms_jax.models.moments import Moments
from cdms_jax.runtime import eigh, matmul
from cdms_jax.settings import require_positive

# Directions with less variance than this, beside the largest, are duplicates up to rounding.
_RANK_TOLERANCE = 1e-13


def solve_ridge(moments: Moments, strengths: Float[Array, " strength"]) -> Float[Array, "strength feature target"]:
    variances, axes = eigh(moments.gram)
    projected = matmul(axes.T, moments.cross)

    def shrink(alpha: Array) -> Array:
        gain = jnp.where(variances > _RANK_TOLERANCE * variances[-1], 1 / (variances + alpha / moments.count), 0)
        return matmul(axes, gain[:, None] * projected)

    return jax.vmap(shrink)(strengths)


@dataclass(frozen=True)
class Ols(Linear):
    """Least squares. Of equally good answers, as with duplicated columns, it gives the shortest."""

    kind = "ols"
    solve = staticmethod(solve_ridge)

    @property
    def strength(self) -> float:
        return 0.0


@dataclass(frozen=True)
class Ridge(Linear):
    """Minimises ‖r‖² + α‖w‖², as scikit-learn does: the squared error is a sum, not a mean."""

    kind = "ridge"
    solve = staticmethod(solve_ridge)
    alpha: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "model.", "alpha", or_zero=True)

    @property
    def strength(self) -> float:
        return self.alpha
