"""Leaving out some of a split's own runs, to weigh settings and members by their errors there."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from cdms_jax import runtime

# Up to 16 runs are left out one at a time. More are dealt into fewer folds, as each fit then costs more.
_RUNS_TIMES_FOLDS = 256
_FEWEST_FOLDS = 3
_TINY = 1e-30
RIVAL_POWER = 8  # for `merit`, among models so alike that little is gained by averaging them


class Errors(NamedTuple):
    """Squared errors at runs that were left out."""

    offset: Float[Array, "... unknown"]  # that of a run's mean
    scatter: Float[Array, "... unknown"]  # of its events about that

    @property
    def total(self) -> Float[Array, "... unknown"]:
        return self.offset + self.scatter


def left_out_errors(
    errors_at: Callable[[Float[Array, " slot"], Int[Array, " tested"]], Errors],
    present: Float[Array, " slot"],
    inside: Float[Array, " slot"],
) -> tuple[Errors, Errors]:
    """The means of `errors_at(trained, tested)`, whose axes are (setting, tested, unknown).

    The first is over all runs, and weighs the settings. The second is over those inside, and sizes the error bars.
    """
    slots = len(present)
    folds = min(slots, max(_FEWEST_FOLDS, _RUNS_TIMES_FOLDS // slots))
    dealt = np.arange(-(-slots // folds) * folds).reshape(-1, folds).T
    shares = jnp.stack([present / present.sum(), inside / inside.sum()], axis=1)

    def fold(tested: Array) -> Errors:
        share = shares.at[tested].get(mode="fill", fill_value=0)
        errors = errors_at(present.at[tested].set(0, mode="drop"), jnp.minimum(tested, slots - 1))
        return Errors(*(runtime.einsum("rm,sru->msu", share, part) for part in errors))

    offset, scatter = (part.sum(axis=0) for part in runtime.map_items(fold, jnp.asarray(dealt)))
    return Errors(offset[0], scatter[0]), Errors(offset[1], scatter[1])


def merit(
    squared_error: Float[Array, " choice"], power: int, tolerance: Array | float = 1.0
) -> Float[Array, " choice"]:
    """Weights that sum to 1. Choices within `tolerance` of the best count alike, and worse ones fade."""
    error = jnp.nan_to_num(squared_error, nan=jnp.inf, posinf=jnp.inf) + _TINY
    weight = jnp.minimum(1, tolerance * error.min() / error) ** power
    return weight / weight.sum()
