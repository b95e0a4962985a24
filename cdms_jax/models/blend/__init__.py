"""The default model: forward models and a straight line, weighted by their errors at positions left out."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from cdms_jax import features, progress, runtime
from cdms_jax.errors import require
from cdms_jax.models.base import Estimate, Fit, Model, Params
from cdms_jax.models.blend import format_1, timing, waveform
from cdms_jax.models.blend.folds import merit
from cdms_jax.models.blend.posterior import Opinion
from cdms_jax.models.blend.runs import slots_of
from cdms_jax.models.data import TrainingData
from cdms_jax.models.exhibits import Exhibit, Listing
from cdms_jax.runtime import matmul

_FADING_POWER = 4
_FAINTEST_FOR_TIMING = 2.0  # in noise variance over the scan's. Beyond it, the crossings' say fades with its square
# Error bars are sized where all members speak, and together they err less than each. One alone has about this
# much more variance.
_LOSS_ALONE = 0.4
_SPLITS_ON_A_CORE = 4
_MATRICES_A_SPLIT = 1024  # about so many covariances and kernel matrices are alive at once


@dataclass(frozen=True)
class Blend(Model):
    kind = "blend"
    uses_seed = False
    reads_waveforms = True
    # Members count by their inverse mean squared error, and fade fast beyond this factor of the best.
    tolerance: float = 2.0
    # The true spread of energies within a calibration line, as a share. It is no part of `energy_sigma`.
    line_width: float = 0.015

    def __post_init__(self) -> None:
        require(self.tolerance >= 1, f"model.tolerance must be 1 or more, not {self.tolerance}.")
        require(0 <= self.line_width < 1, f"model.line_width must lie between 0 and 1, not {self.line_width}.")

    def for_prediction(self) -> Model:
        return Blend()

    def optional(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return names if features.template_count(names) > 1 else ()

    def fit(self, data: TrainingData) -> Fit:
        amplitudes = data.amplitudes
        plain = np.setdiff1d(np.arange(len(data.names)), amplitudes.columns if amplitudes else [])
        times = timing.gather(data, plain) if len(plain) else None
        waveforms = waveform.gather(data, amplitudes) if amplitudes else None
        shared = runtime.to_device(_Shared(times, waveforms, self.tolerance, self.line_width))
        slots = slots_of(data.hidden)

        def fit_group(splits: np.ndarray) -> Params:
            params = runtime.in_float64(fit_kernel(), shared, slots[splits])
            advance(len(set(splits)))
            return params

        split_bytes = 8 * _MATRICES_A_SPLIT * max(len(data.names), slots.shape[1]) ** 2
        size = runtime.batch_size(split_bytes, cpu=_SPLITS_ON_A_CORE, most=len(slots))
        with progress.task("Fitting", len(slots)) as advance:
            params = runtime.over_groups(fit_group, len(slots), size)
        if amplitudes and not np.isfinite(amplitudes.energy_kev).any():
            del params["waveform"]["energy_variance"]
        return Fit(params)

    def predict(self, params: Params, x: Float[Array, "event feature"]) -> Estimate:
        if format_1.wrote(params):
            return format_1.predict(params, x)
        opinions = timing.opinions(params["timing"], x) if "timing" in params else []
        if "waveform" not in params:
            return _joined(opinions, list(params["weight"]))
        reading = waveform.read(params["waveform"], x)
        fading = jnp.minimum(1, _FAINTEST_FOR_TIMING / jnp.nan_to_num(reading.faintness, nan=1)) ** 2
        *of_timing, of_waveform = params["weight"]
        weights = [*(weight * fading for weight in of_timing), of_waveform]
        # Crossings in a trace without a pulse place nothing.
        no_pulse = jnp.isfinite(reading.faintness) & jnp.isnan(reading.misfit)
        opinion = reading.opinion
        if opinions:
            alone = jnp.where(jnp.isnan(opinions[0].position), 1, 1 - fading[:, None])
            opinion = opinion._replace(variance=opinion.variance * (1 + _LOSS_ALONE * alone))
        estimate = _joined([*opinions, opinion], [jnp.where(no_pulse, 0, weight) for weight in weights])
        return estimate._replace(energy=reading.energy, energy_spread=reading.energy_spread, misfit=reading.misfit)

    def variants(self, params: Params, x: Float[np.ndarray, "event feature"]) -> Iterator[tuple[np.ndarray, Params]]:
        if "waveform" not in params:
            return
        own = params["waveform"]
        live = np.isfinite(x[:, own["columns"][0, :, 0]])
        rows = np.flatnonzero(live.any(axis=1) & ~live.all(axis=1))
        patterns, pattern_of = np.unique(live[rows], axis=0, return_inverse=True)
        for number, pattern in enumerate(patterns):
            changed = runtime.in_float64(channels_kernel(), own, pattern)
            yield rows[pattern_of.ravel() == number], params | {"waveform": own | changed}

    def describe(self, fit: Fit, names: tuple[str, ...], targets: tuple[str, ...]) -> list[Exhibit]:
        if format_1.wrote(fit.params):
            return []
        members = {"timing": timing.MEMBERS, "waveform": [waveform.MEMBER]}
        columns = {
            "member": [name for part, some in members.items() if part in fit.params for name in some],
            "weight": fit.params["weight"][0],
            "error at positions left out (mm)": np.sqrt(fit.params["squared_error"][0]),
        }
        return [Listing("The members of the blend, at the scan's energy.", columns)]


class _Shared(NamedTuple):
    times: timing.Timing | None
    waveforms: waveform.Waveforms | None
    tolerance: Any
    line_width: Any


@functools.cache
def fit_kernel() -> Callable[[Any, Any], Params]:
    return runtime.compile_sharded(lambda shared, slots: runtime.map_items(functools.partial(_fit, shared), slots))


@functools.cache
def channels_kernel() -> Callable[[Any, Any], Params]:
    return jax.jit(jax.vmap(waveform.for_channels, in_axes=(0, None)))


def _fit(shared: _Shared, slots: Int[Array, " slot"]) -> Params:
    params: Params = {}
    errors, groups = [], []
    if shared.times:
        params["timing"], three = timing.fit(shared.times, slots)
        errors.append(three)
        groups.append(timing.grouping(three))
    if shared.waveforms:
        params["waveform"], one = waveform.fit(shared.waveforms, slots, shared.line_width)
        errors.append(one[None])
        groups.append(jnp.ones((1, 1)))
    squared_error = jnp.concatenate(errors)
    grouping = jax.scipy.linalg.block_diag(*groups)
    votes = matmul(grouping, squared_error)
    weight = matmul(merit(votes, 1) * merit(votes, _FADING_POWER, shared.tolerance), grouping)
    return params | {"weight": weight / weight.sum(), "squared_error": squared_error}


def _joined(opinions: list[Opinion], weights: list[Array]) -> Estimate:
    """The mixture of the members that have an opinion of each event. Without any, it is NaN."""
    positions, variances, noises = (jnp.stack(parts) for parts in zip(*opinions, strict=True))
    heard = jnp.isfinite(positions[..., :1])
    share = jnp.where(heard, jnp.stack(jnp.broadcast_arrays(*weights)).reshape(len(weights), -1, 1), 0)
    share /= share.sum(axis=0, keepdims=True)

    def mean(values: Array) -> Array:
        return (share * jnp.where(heard, values, 0)).sum(axis=0)

    position = mean(positions)
    noise = mean(noises)
    spread = jnp.sqrt(mean(variances + (positions - position[None]) ** 2) + noise)
    return Estimate(position, spread, noise_spread=jnp.sqrt(noise))
