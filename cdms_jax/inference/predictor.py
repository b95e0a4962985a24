"""All that prediction needs: the seeds' weights, the error bars' scale, and what training data looked like."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cdms_jax import runtime
from cdms_jax.errors import require
from cdms_jax.inference.clocks import ClockPolicy
from cdms_jax.inference.likeness import Likeness
from cdms_jax.inference.region import Region
from cdms_jax.models.applying import Kernels, compiled, each_seed, pooled
from cdms_jax.models.base import Estimate, Model, Params
from cdms_jax.table import derived
from cdms_jax.table.intake import Intake
from cdms_jax.table.record import Record


@functools.cache
def prediction_kernel(model: Model) -> Callable[[Any, Any], Estimate]:
    return compiled(model, functools.partial(_predict, model))


@dataclass(frozen=True, eq=False)
class Predictor:
    model: Model
    names: tuple[str, ...]
    reference: str | None
    targets: tuple[str, ...]
    params: Params  # with a leading seed axis
    sigma_scale: Float[np.ndarray, " target"]
    likeness: Likeness
    record: Record  # of the training table
    slips: ClockPolicy = field(default_factory=ClockPolicy)
    correct_gain: bool = True  # a choice for each prediction, which is not stored
    _kernels: Kernels[Any] = field(default_factory=lambda: Kernels(prediction_kernel), repr=False)

    @functools.cached_property
    def required(self) -> tuple[str, ...]:
        """The features that no event can do without."""
        optional = set(self.model.optional(self.names))
        return tuple(name for name in self.names if name not in optional)

    @property
    def _arrays(self) -> tuple[Params, np.ndarray, Region | None]:
        return self.params, self.sigma_scale, self.likeness.region

    def correcting(self, align_clocks: bool | None = None, correct_gain: bool = True) -> Predictor:
        """One that takes out clock slips and changes of gain, or does not. With None it aligns if its training did."""
        require(isinstance(align_clocks, bool | None), f"align_clocks must be true or false, not {align_clocks!r}.")
        require(isinstance(correct_gain, bool), f"correct_gain must be true or false, not {correct_gain!r}.")
        slips = self.slips if align_clocks is None else self.slips._replace(align=align_clocks)
        return replace(self, slips=slips, correct_gain=correct_gain)

    def features_of(self, intake: Intake) -> Float[np.ndarray, "event feature"]:
        """An optional feature that the table lacks is NaN."""
        found = set(derived.available(intake.table, self.names, self.reference))
        wanted = [name for name in self.names if name in found or name in self.required or not found]
        columns = dict(zip(wanted, derived.columns(intake.table, wanted, self.reference), strict=True))
        absent = np.full(len(intake.table), np.nan)
        return derived.stacked([columns.get(name, absent) for name in self.names])

    def estimate(self, x: Float[np.ndarray, "event feature"]) -> Estimate:
        """The seeds' mean, whose spread is σ."""
        kernel = self._kernels.of(self.model)
        estimate = runtime.over_rows(kernel, self._arrays, x)
        for rows, params in self.model.variants(self.params, x):
            others = runtime.over_rows(kernel, replace(self, params=params)._arrays, x[rows])
            for whole, part in zip(jax.tree.leaves(estimate), jax.tree.leaves(others), strict=True):
                whole[rows] = part
        return estimate

    def function(self, x: Float[Array, "*events feature"]) -> Estimate:
        """The same as a pure function of one event or many, in the caller's precision."""
        require(isinstance(x, jax.Array | np.ndarray), f"x must be an array, not {type(x).__name__}. See `features`.")
        require(
            jnp.shape(x)[-1:] == (len(self.names),),
            f"The last axis must hold the model's {len(self.names)} features, but the shape is {jnp.shape(x)}.",
        )
        require(self.model.is_traceable, "This model predicts outside JAX, and so is no JAX function. Use `predict`.")
        shared = jax.tree.map(jnp.asarray, self._arrays)
        estimate = _predict(self.model.for_prediction(), shared, jnp.reshape(x, (-1, len(self.names))).astype(float))
        return jax.tree.map(lambda leaf: leaf.reshape(jnp.shape(x)[:-1] + leaf.shape[1:]), estimate)


def _predict(model: Model, arrays: tuple[Params, Array, Region | None], x: Float[Array, "event feature"]) -> Estimate:
    params, sigma_scale, region = arrays
    seeds = each_seed(model, params, x)
    estimate = pooled(seeds).scaled(sigma_scale[None])
    sigma = jnp.asarray(estimate.spread)
    if seeds.spread is None and region is not None and sigma.shape[1] > 1:
        sigma = region.widened_at_the_edge(estimate.position, sigma)
    return estimate._replace(spread=sigma)
