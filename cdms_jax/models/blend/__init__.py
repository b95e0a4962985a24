"""The default model: forward models and a straight line, weighted by their errors at positions left out."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from cdms_jax import progress, runtime
from cdms_jax.errors import require
from cdms_jax.models.base import Estimate, Fit, Model, Params
from cdms_jax.models.blend import format_1, timing
from cdms_jax.models.blend.folds import merit
from cdms_jax.models.blend.runs import seen_in, slots_of
from cdms_jax.models.data import TrainingData
from cdms_jax.models.exhibits import Exhibit, Listing
from cdms_jax.runtime import einsum, matmul

_MEMBER_POWER = 4
_SPLITS_ON_A_CORE = 4
_MATRICES_A_SPLIT = 1024  # about so many covariances and kernel matrices are alive at once


@dataclass(frozen=True)
class Blend(Model):
    kind = "blend"
    uses_seed = False
    # Members count by their inverse mean squared error, and fade fast beyond this factor of the best.
    tolerance: float = 2.0

    def __post_init__(self) -> None:
        require(self.tolerance >= 1, f"model.tolerance must be 1 or more, not {self.tolerance}.")

    def for_prediction(self) -> Model:
        return Blend()

    def fit(self, data: TrainingData) -> Fit:
        shared = runtime.to_device((timing.gather(data, np.arange(len(data.names))), self.tolerance))
        slots = slots_of(data.hidden)
        split_bytes = 8 * _MATRICES_A_SPLIT * max(len(data.names), slots.shape[1]) ** 2
        size = runtime.batch_size(split_bytes, cpu=_SPLITS_ON_A_CORE, most=len(slots))

        def fit_group(splits: np.ndarray) -> Params:
            params = runtime.in_float64(fit_kernel(), shared, slots[splits])
            advance(len(set(splits)))
            return params

        with progress.task("Fitting", len(slots)) as advance:
            return Fit(runtime.over_groups(fit_group, len(slots), size))

    def predict(self, params: Params, x: Float[Array, "event feature"]) -> Estimate:
        if format_1.wrote(params):
            return format_1.predict(params, x)
        opinions, complete = timing.opinions(params["timing"], x)
        means, variances = (jnp.stack(parts) for parts in zip(*opinions, strict=True))
        position = einsum("m,met->et", params["weight"], means)
        variance = einsum("m,met->et", params["weight"], variances + (means - position[None]) ** 2)
        return Estimate(jnp.where(complete[:, None], position, jnp.nan), jnp.sqrt(variance))

    def describe(self, fit: Fit, names: tuple[str, ...], targets: tuple[str, ...]) -> list[Exhibit]:
        if format_1.wrote(fit.params):
            return []
        columns = {
            "member": timing.MEMBERS,
            "weight": fit.params["weight"][0],
            "error at positions left out (mm)": np.sqrt(fit.params["squared_error"][0]),
        }
        return [Listing("The members of the blend.", columns)]


@functools.cache
def fit_kernel() -> Callable[[Any, Any], Params]:
    return runtime.compile_sharded(lambda shared, slots: runtime.map_items(functools.partial(_fit, *shared), slots))


def _fit(times: timing.Timing, tolerance: Array, slots: Int[Array, " slot"]) -> Params:
    params, errors = timing.fit(times, seen_in(times.sums, slots))
    groups = timing.grouping(errors)
    votes = matmul(groups, errors)
    weight = matmul(merit(votes, 1) * merit(votes, _MEMBER_POWER, tolerance), groups)
    return {"timing": params, "weight": weight / weight.sum(), "squared_error": errors}
