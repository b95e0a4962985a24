"""The default model: forward models and a straight line, weighted by their errors at positions left out."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from cdms_jax import features, progress, runtime
from cdms_jax.errors import require
from cdms_jax.models.base import Estimate, Fit, GainEvidence, Model, Params
from cdms_jax.models.blend import format_1, gains, timing, waveform
from cdms_jax.models.blend.mixing import mixture, waveform_share, with_timing
from cdms_jax.models.blend.reading import read
from cdms_jax.models.blend.runs import slots_of
from cdms_jax.models.data import TrainingData
from cdms_jax.models.exhibits import Exhibit, Listing

_SPLITS_ON_A_CORE = 4
_MATRICES_A_SPLIT = 1024  # about so many covariances and kernel matrices are alive at once

_FitOne = Callable[[Any, Array, Array], Params]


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
        params = {}
        if len(plain):
            params["timing"] = _fit_splits(timing.fit, timing.gather(data, plain), self.tolerance, data)
        if amplitudes:
            params["waveform"] = _fit_splits(waveform.fit, waveform.gather(data, amplitudes), self.line_width, data)
            if not np.isfinite(amplitudes.energy_kev).any():
                del params["waveform"]["energy_errors"]
        return Fit(params)

    def predict(self, params: Params, x: Float[Array, "event feature"]) -> Estimate:
        if format_1.wrote(params):
            return format_1.predict(params, x)
        if "waveform" not in params:
            return mixture(timing.opinions(params["timing"], x), list(params["timing"]["weight"]))
        reading = read(params["waveform"], x)
        if "timing" in params:
            estimate = with_timing(reading, timing.opinions(params["timing"], x), params)
        else:
            estimate = mixture([reading.opinion], [jnp.ones(1)])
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

    def gain_evidence(
        self, params: Params, x: Float[np.ndarray, "event feature"], position: Float[np.ndarray, "event target"]
    ) -> GainEvidence | None:
        if "waveform" not in params:
            return None
        whole = np.flatnonzero(np.isfinite(x[:, params["waveform"]["columns"][0]]).all(axis=(1, 2)))
        rows, usual = max([(whole, params), *self.variants(params, x)], key=lambda variant: len(variant[0]))
        return gains.evidence(runtime.take(usual["waveform"], 0), x[rows], position[rows])

    def describe(self, fit: Fit, names: tuple[str, ...], targets: tuple[str, ...]) -> list[Exhibit]:
        if format_1.wrote(fit.params):
            return []
        params = runtime.take(fit.params, 0)
        share = float(waveform_share(params)) if len(params) > 1 else float("waveform" in params)
        rows: list[tuple[str, float, float]] = []
        if own := params.get("timing"):
            rows += zip(timing.MEMBERS, (1 - share) * own["weight"], own["squared_error"] ** 0.5, strict=True)
        if own := params.get("waveform"):
            rows.append((waveform.MEMBER, share, own["squared_error"] ** 0.5))
        headings = ("member", "weight", "error at positions left out (mm)")
        columns = dict(zip(headings, zip(*rows, strict=True), strict=True))
        return [Listing("The members of the blend, at the scan's energy.", columns)]


def _fit_splits(fit: _FitOne, gathered: Any, setting: float, data: TrainingData) -> Params:
    """Each split is only a list of runs, so any number of them share one program and one copy of the sums."""
    shared = runtime.to_device((gathered, setting))
    slots = slots_of(data.hidden)
    kernel = fit_kernel(fit)

    def fit_group(splits: np.ndarray) -> Params:
        params = runtime.in_float64(kernel, shared, slots[splits])
        advance(len(set(splits)))
        return params

    split_bytes = 8 * _MATRICES_A_SPLIT * max(gathered.sums.mean.shape) ** 2
    size = runtime.batch_size(split_bytes, cpu=_SPLITS_ON_A_CORE, most=len(slots))
    with progress.task("Fitting", len(slots)) as advance:
        return runtime.over_groups(fit_group, len(slots), size)


@functools.cache
def fit_kernel(fit: _FitOne) -> Callable[[Any, Any], Params]:
    def fit_all(shared: Any, slots: Int[Array, "split slot"]) -> Params:
        gathered, setting = shared
        return runtime.map_items(lambda one: fit(gathered, one, setting), slots)

    return runtime.compile_sharded(fit_all, one_core=True)


@functools.cache
def channels_kernel() -> Callable[[Any, Any], Params]:
    return jax.jit(jax.vmap(waveform.for_channels, in_axes=(0, None)))
