"""Fitting the member that reads whole waveforms: the forward model, to which each event adds its own noise.

The event's energy and the delay that all its channels share are unknowns beside its position. On axes that make
both the scatter and the noise diagonal, an event's noise costs one division an axis.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from cdms_jax.models.base import Params
from cdms_jax.models.blend.forward import EITHER, fit_forward
from cdms_jax.models.blend.runs import RunSums, events_of_runs, run_sums, seen_in
from cdms_jax.models.blend.shapes import delay_direction, shapes_of
from cdms_jax.models.data import Amplitudes, TrainingData
from cdms_jax.runtime import eigh, matmul

MEMBER = "forward model, whole waveforms"
_LOG_ENERGY_PRIOR = 30.0  # the σ of each unknown's prior, wide enough to be none
_DELAY_PRIOR_S = 100e-6
_TINY = 1e-100


class Waveforms(NamedTuple):
    """What the splits share."""

    sums: RunSums  # of the features for 1 keV, or for a total height of 1 in a run without known energies
    log_response: Float[np.ndarray | Array, " run"]  # of the total height for each keV; NaN in such a run
    faintness: Float[np.ndarray | Array, " run"]  # the mean of the heights' inverse squared geometric mean
    columns: Any  # (channel, template)
    noise: Float[np.ndarray | Array, "amplitude amplitude"]
    delay_generator: Float[np.ndarray | Array, "channel template template"]


def gather(data: TrainingData, amplitudes: Amplitudes) -> Waveforms:
    known = np.isfinite(amplitudes.energy_kev)
    has_energies = np.bincount(data.runs, known) > 0
    events = events_of_runs(data.runs, known | ~has_energies[data.runs])
    height_noise = _height_noise(amplitudes.noise, len(amplitudes.columns))
    log_response = np.empty(len(events))
    faintness = np.empty(len(events))
    features = []
    for run, some in enumerate(events):
        shapes = shapes_of(data.x[some][:, amplitudes.columns].astype(float), height_noise)
        faintness[run] = np.exp(-2 * shapes[..., 0].mean(axis=1)).mean()
        total = np.exp(shapes[..., 0]).sum(axis=1)
        log_response[run] = np.log(total / amplitudes.energy_kev[some]).mean()
        shapes[..., 0] -= np.log(amplitudes.energy_kev[some] if has_energies[run] else total)[:, None]
        features.append(shapes.reshape(len(some), -1))
    sums = run_sums(features, [data.y[some] for some in events])
    return Waveforms(sums, log_response, faintness, amplitudes.columns, amplitudes.noise, amplitudes.delay_generator)


def fit(shared: Waveforms, slots: Int[Array, " slot"], line_width: Array) -> Params:
    channels, templates = shared.columns.shape
    width = channels * templates
    is_height = _is_height(channels, templates)
    seen = seen_in(shared.sums, slots)
    # A run without energies is taken to have the others' response.
    response = jnp.where(slots >= 0, jnp.asarray(shared.log_response)[slots], jnp.nan)
    lacking = jnp.isnan(response) * jnp.nan_to_num(jnp.nanmean(response))
    seen = seen._replace(mean=seen.mean.at[:, :width].add(lacking[:, None] * is_height[None]))

    share = seen.present / seen.present.sum()
    usual = matmul(share, seen.mean[:, :width]).reshape(channels, templates)
    delay = delay_direction(usual, jnp.asarray(shared.delay_generator)).ravel()
    nuisances = jnp.stack([_LOG_ENERGY_PRIOR * is_height, _DELAY_PRIOR_S * delay])
    model = fit_forward(seen, EITHER, _same_channel(channels, templates), nuisances)

    # The noise of the features, for the scan's usual event.
    faintness = matmul(share, jnp.where(slots >= 0, jnp.asarray(shared.faintness)[slots], 0))
    log_heights = usual[:, 0] - usual[:, 0].mean() - jnp.log(faintness) / 2
    heights = jnp.repeat(jnp.exp(log_heights), templates)
    params = {
        "chart": {name: values.astype("float32") for name, values in model.chart._asdict().items()},
        "columns": shared.columns,
        "centre": model.centre,
        "log_heights": log_heights,
        "height_noise": _height_noise(shared.noise, channels),
        "covariance": model.covariance,
        "noise": shared.noise / jnp.outer(heights, heights),
    }
    params |= for_channels(params, jnp.ones(channels, bool))

    offset, scatter = (part[0] * _LOG_ENERGY_PRIOR**2 for part in model.nuisance_errors)
    energy_errors = jnp.stack([offset, jnp.maximum(scatter - line_width**2, 0)])
    params["energy_errors"] = jnp.where(jnp.isfinite(response).any(), energy_errors, jnp.nan)
    params["whole_energy_floor"] = params["energy_floor"]
    straying = jnp.diag(model.covariance) - (nuisances**2).sum(axis=0)
    params["height_variance"] = matmul(is_height, straying) / channels
    params["squared_error"] = model.squared_error
    return params


def for_channels(params: Params, live: Bool[Array, " channel"]) -> Params:
    """The parameters that depend on which channels there are. The others are marginalised, exactly."""
    channels, templates = params["columns"].shape
    used = jnp.repeat(live, templates)
    variances, directions = eigh(params["covariance"] * jnp.outer(used, used) + jnp.diag(~used))
    whitening = directions * used[:, None] / jnp.sqrt(variances)[None]
    noise, rotation = eigh(matmul(whitening.T, matmul(params["noise"], whitening)))
    axes = matmul(whitening, rotation)
    # Each axis's noise is shared out among the channels, as an event's channels are not equally faint.
    own_noise = params["noise"] * _same_channel(channels, templates)
    by_channel = (axes * matmul(own_noise, axes)).reshape(channels, templates, -1).sum(axis=1)
    energy = _LOG_ENERGY_PRIOR * matmul(_is_height(channels, templates), axes)
    return {
        "live": live,
        "axes": axes,
        "axis_noise": by_channel * (jnp.maximum(noise, 0) / (by_channel.sum(axis=0) + _TINY))[None],  # (channel, axis)
        "energy_gain": _LOG_ENERGY_PRIOR * energy,
        "energy_floor": _LOG_ENERGY_PRIOR**2 * (1 - (energy**2).sum()),  # the variance of its logarithm
    }


def _same_channel(channels: int, templates: int) -> Float[Array, "amplitude amplitude"]:
    return jnp.asarray(np.kron(np.eye(channels), np.ones((templates, templates))))


def _is_height(channels: int, templates: int) -> Float[np.ndarray, " amplitude"]:
    return np.tile(np.eye(1, templates)[0], channels)


def _height_noise(noise: Any, channels: int) -> Any:
    return noise.diagonal().reshape(channels, -1)[:, 0] ** 0.5
