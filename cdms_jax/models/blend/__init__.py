"""The default model: a weighted average of forward models and kernel ridge regressions.

The regressions are fitted to all features and to the leading edge alone. Each member's weight comes
from its error at training positions that it did not see.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cdms_jax import progress, runtime
from cdms_jax.errors import require
from cdms_jax.models.base import Estimate, Fit, Model, Params
from cdms_jax.models.blend import forward, kernel_ridge
from cdms_jax.models.blend.runs import Layout, Runs, layout_of, run_shape, runs_of
from cdms_jax.models.data import TrainingData
from cdms_jax.runtime import einsum, matmul

MEMBERS = (
    "forward model, adaptive curve",
    "forward model, stiff curve",
    *(f"kernel ridge, {bend}, {view}" for view in ("all features", "leading edge") for bend in ("flexible", "stiff")),
)
_MOST_FOLDS = 13
_EVENTS_TO_SCORE = 96  # of each run
_FEWEST_RUNS_TO_SCORE = 4
_OUTLIER = 2.0  # events beyond this many times the typical squared distance from their run count for less


@dataclass(frozen=True)
class Blend(Model):
    kind = "blend"
    # Members within this factor of the best mean squared error count alike, and worse ones fade fast.
    # A dozen positions cannot tell smaller differences from luck.
    tolerance: float = 2.0

    def __post_init__(self) -> None:
        require(self.tolerance >= 1, f"model.tolerance must be 1 or more, not {self.tolerance}.")

    def fit(self, data: TrainingData) -> Fit:
        shape, shared = run_shape(data), (layout_of(data.names), self.tolerance)

        def fit_group(members: np.ndarray) -> Params:
            runs = jax.tree.map(lambda *parts: np.stack(parts), *(runs_of(data, split, shape) for split in members))
            params = runtime.in_float64(fit_kernel(), shared, runs)
            advance(len(members))
            return params

        with progress.task("Fitting", len(data.seeds)) as advance:
            return Fit(runtime.over_groups(fit_group, len(data.seeds), jax.local_device_count()))

    def predict(self, params: Params, x: Float[Array, "event feature"]) -> Estimate:
        means, variances = _members(params["members"], matmul(x - params["mean"][None], params["basis"]))
        weight = params["weight"][:, None, None]
        position = (weight * means).sum(axis=0)
        variances = jnp.where(jnp.isnan(variances), params["error"][:, None], variances)
        return Estimate(position, jnp.sqrt((weight * (variances + (means - position[None]) ** 2)).sum(axis=0)))


@functools.cache
def fit_kernel() -> Callable[[Any, Runs], Params]:
    return runtime.compile_sharded(lambda shared, runs: jax.lax.map(functools.partial(_fit, *shared), runs))


def _fit(layout: Layout, tolerance: Array, runs: Runs) -> Params:
    counts = runs.real.sum(axis=1)
    present = (counts > 0).astype(float)
    mean, basis = _standardising(runs, layout)
    x = matmul(runs.x - mean[None, None], basis) * runs.real[..., None]
    weight, means, scatters = _run_moments(x, runs.real)
    positions = einsum("re,ret->rt", weight, runs.y)
    # The centres go round the runs in turn.
    turn = jnp.arange(kernel_ridge.CENTRES)
    run = turn % present.sum().astype(int)
    centres = x[run, (turn // present.sum() % counts[run]).astype(int)][None] * layout.views[:, None]
    sums = jax.lax.map(
        lambda one: kernel_ridge.run_sums(
            x * one[0][None, None], runs.y, runs.real / jnp.maximum(counts, 1)[:, None], one[1]
        ),
        (layout.views, centres),
    )

    def fit_members(kept: Array) -> Params:
        models = forward.fit(positions, kept, means, _pooled(scatters, counts * kept), layout.same_channel)
        ridge = jax.lax.map(lambda view: kernel_ridge.fit(view[0], kept, view[1]), (sums, centres))
        return {"forward": models._asdict(), "views": layout.views, "centres": centres, "ridge": ridge}

    # Fold f leaves out runs f, f + folds and so on. One more fold leaves out none, and is the answer.
    folds = min(len(counts), _MOST_FOLDS)
    left_out = jnp.arange(folds + 1)[:, None] + folds * jnp.arange(-(-len(counts) // folds))[None]
    left_out = left_out.at[-1].set(len(counts))

    def fold(out: Array) -> tuple[Params, Array]:
        members = fit_members(present.at[out].set(0, mode="drop"))
        inputs, truth, real = (
            part[:, :_EVENTS_TO_SCORE].at[out].get(mode="fill", fill_value=0) for part in (x, runs.y, runs.real)
        )
        guesses = _members(members, inputs.reshape(-1, x.shape[2]))[0].reshape(-1, *truth.shape)
        return members, einsum(
            "re,mret->mt", real / jnp.maximum(real.sum(axis=1), 1)[:, None], (guesses - truth[None]) ** 2
        )

    members, errors = jax.lax.map(fold, left_out)
    error = errors[:-1].sum(axis=0) / present.sum()
    error = jnp.where(present.sum() >= _FEWEST_RUNS_TO_SCORE, error, 1.0)
    total = error.sum(axis=1) + 1e-30
    merit = jnp.minimum(1, tolerance * total.min() / total) ** 4
    return {
        "mean": mean,
        "basis": basis,
        "members": runtime.take(members, -1),
        "weight": merit / merit.sum(),
        "error": error,
    }


def _members(
    members: Params, x: Array
) -> tuple[Float[Array, "member event target"], Float[Array, "member event target"]]:
    """Each member's positions and their variances, which are NaN for the ridge regressions."""
    means, variances = jax.vmap(forward.posterior, in_axes=(0, None))(forward.Forward(**members["forward"]), x)
    views = zip(members["views"], members["centres"], members["ridge"], strict=True)
    ridge = jnp.concatenate(
        [kernel_ridge.predict(x * view[None], centres, weights) for view, centres, weights in views]
    )
    return jnp.concatenate([means, ridge]), jnp.concatenate([variances, jnp.full_like(ridge, jnp.nan)])


def _standardising(runs: Runs, layout: Layout) -> tuple[Array, Array]:
    """The mean, and the layout's basis scaled to unit variance. A constant column becomes zero."""
    share = runs.real / runs.real.sum()
    mean = einsum("re,ref->f", share, runs.x)
    deviation = jnp.sqrt(einsum("re,ref->f", share, matmul(runs.x - mean[None, None], layout.basis) ** 2))
    varies = deviation > 1e-12 * matmul(jnp.abs(mean), jnp.abs(layout.basis))
    return mean, layout.basis * jnp.where(varies, 1 / deviation, 0)[None]


def _run_moments(x: Array, real: Array) -> tuple[Array, Array, Array]:
    """Each event's share of its run, and each run's mean and scatter, with outliers weighted down."""

    def moments(weight: Array) -> tuple[Array, Array, Array, Array]:
        weight /= jnp.maximum(weight.sum(axis=1, keepdims=True), 1e-30)
        means = einsum("re,ref->rf", weight, x)
        deviations = (x - means[:, None]) * real[..., None]
        return weight, means, einsum("ref,reg->rfg", deviations * weight[..., None], deviations), deviations

    *_, scatters, deviations = moments(real)
    precision = runtime.solve_positive(_pooled(scatters, real.sum(axis=1)), jnp.eye(x.shape[2]))
    distance = (matmul(deviations, precision) * deviations).sum(axis=2)
    typical = jnp.exp((jnp.log(distance + 1e-30) * real).sum() / real.sum())
    return moments(real * jnp.minimum(1, _OUTLIER * typical / (distance + 1e-30)))[:3]


def _pooled(scatters: Array, counts: Array) -> Array:
    """Shrunk towards its diagonal as far as the events are too few for the features."""
    pooled = einsum("r,rfg->fg", counts / jnp.maximum(counts.sum(), 1), scatters)
    shrinkage = 1e-6 + (len(pooled) / jnp.maximum(counts.sum(), 1)) ** 3
    return pooled + jnp.diag(shrinkage * jnp.diag(pooled) + 1e-10)
