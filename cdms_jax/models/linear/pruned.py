"""Least squares on the features that survive pruning by variance inflation factor (VIF)."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cdms_jax import runtime
from cdms_jax.errors import require
from cdms_jax.models.base import Fit
from cdms_jax.models.data import TrainingData
from cdms_jax.models.exhibits import Exhibit
from cdms_jax.models.linear.base import Affine, compile_for_splits, linear_params, over_splits
from cdms_jax.models.moments import Moments
from cdms_jax.settings import require_choice

_JITTER = 1e-12  # gives an exact duplicate a huge VIF instead of none


class Pruning(NamedTuple):
    kept: Any  # (split, feature)
    weights: Any  # (split, feature, target), in mm for each standard deviation
    t_values: Any  # likewise; zero for a dropped feature
    freedom: Any  # (split,): the t-tests' degrees of freedom


@dataclass(frozen=True)
class Pruned(Affine):
    """VIFⱼ = 1 / (1 − Rⱼ²), where Rⱼ² is that of feature j on the others. One feature is dropped at a time."""

    kind = "pruned"
    threshold: float = 1000.0
    drop: str = "first"  # the first above the threshold in column order, as in the paper; or the largest

    def __post_init__(self) -> None:
        require(self.threshold > 1, f"model.threshold must be above 1, the smallest VIF, not {self.threshold}.")
        require_choice(self.drop, "model.drop", ("first", "largest"))

    def prune(self, moments: Moments) -> Pruning:
        return over_splits(prune_kernel(), (self.threshold, self.drop == "largest"), moments)

    def fit(self, data: TrainingData) -> Fit:
        pruning = self.prune(data.moments)
        history = {"kept": pruning.kept, "p_values": p_values(pruning)}
        return Fit(linear_params(data.moments, pruning.weights), history)

    def describe(self, fit: Fit, names: tuple[str, ...], targets: tuple[str, ...]) -> list[Exhibit]:
        kept = np.median(fit.history["kept"].sum(axis=1))
        return [f"Pruning kept {kept:.0f} of {len(names)} features.", *super().describe(fit, names, targets)]


def p_values(pruning: Pruning) -> np.ndarray:
    """Two-sided, (split, feature, target); 1 for a dropped feature."""
    from scipy.special import stdtr

    return 2 * stdtr(pruning.freedom[:, None, None], -np.abs(pruning.t_values))


def prune_split(threshold: Array | float, largest: Array | bool, moments: Moments) -> Pruning:
    """One split's pruning and fit."""

    def inverse_of(kept: Array) -> Array:
        both = kept[:, None] & kept[None]
        matrix = jnp.where(both, moments.gram, 0) + jnp.diag(jnp.where(kept, _JITTER, 1))
        return jnp.where(both, runtime.solve_positive(matrix, jnp.eye(len(kept))), 0)

    def drop_one(inverse: Array) -> Array:
        """The VIFs are the inverse's diagonal, and dropping a feature changes the inverse by rank one."""
        factors = jnp.diag(inverse)
        gone = jnp.where(largest, factors.argmax(), (factors > threshold).argmax())
        stays = jnp.arange(len(factors)) != gone
        return (inverse - jnp.outer(inverse[gone] / factors[gone], inverse[gone])) * jnp.outer(stays, stays)

    start = inverse_of(jnp.isfinite(moments.scale))
    kept = jnp.diag(jax.lax.while_loop(lambda inverse: jnp.diag(inverse).max() > threshold, drop_one, start)) > 0
    inverse = inverse_of(kept)  # afresh, as dropping a duplicate costs the update its precision
    weights, freedom = runtime.matmul(inverse, moments.cross), moments.count - kept.sum() - 1
    residual = jnp.maximum(moments.target_variance - (weights * moments.cross).sum(axis=0), 1e-300)
    errors = jnp.sqrt(jnp.outer(jnp.diag(inverse), residual / freedom))
    return Pruning(kept, weights, jnp.where(kept[:, None], weights / errors, 0), freedom)


@functools.cache
def prune_kernel() -> Callable[[Any, Any], Pruning]:
    return compile_for_splits(lambda shared, moments: prune_split(shared[0], shared[1], moments))
