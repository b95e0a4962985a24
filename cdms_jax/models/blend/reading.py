"""An event's position and energy from its multi-template amplitudes."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cdms_jax.models.base import Params
from cdms_jax.models.blend.posterior import Map, Opinion, Posterior, information, posterior, small_inverse
from cdms_jax.models.blend.shapes import shapes_of
from cdms_jax.runtime import matmul

_LEAST_SIGNIFICANCE = 5.0  # of the pulse. Below it, the search for the delay could have found as much in noise
# A line scan serves only events on its line, so a weak one is taken to lie near the part that was scanned.
# Over a face the prior stays flat: there a pull inward would let edge events through a fiducial cut.
_LEAN_TO_A_LINE = 10.0
_SURELY_NOISIER = 3.0  # standard deviations of χ², beyond which all of an event's misfit is put down to its noise


class Reading(NamedTuple):
    """All is NaN for an event without amplitudes, and all but the faintness for one without a pulse."""

    opinion: Opinion
    faintness: Float[Array, " event"]  # its noise variance over the scan's, for its height
    energy: Float[Array, " event"] | None  # None if the scan gave no energy scale
    energy_spread: Float[Array, " event"] | None
    misfit: Float[Array, " event"]


class _BestFit(NamedTuple):
    log_energy: Float[Array, " event"]
    energy_noise: Float[Array, " event"]  # what the event's noise adds to the variance of that
    misfit: Float[Array, " event"]  # χ² for each feature


def read(params: Params, x: Float[Array, "event input"]) -> Reading:
    live = params["live"]
    amplitudes = jnp.where(live[None, :, None], x[:, params["columns"]], 0)
    complete = jnp.isfinite(amplitudes).all(axis=(1, 2))
    amplitudes = jnp.where(complete[:, None, None], amplitudes, 0)
    shapes = shapes_of(amplitudes, params["height_noise"])
    faintness, precision = noise_of(params, shapes[..., 0])
    z = matmul(shapes.reshape(len(x), -1) - params["centre"][None], params["axes"]).astype("float32")
    chart = Map(**params["chart"]).along(params["axes"].astype("float32"))
    lean = _LEAN_TO_A_LINE * jnp.maximum(1 - faintness**-0.5, 0) if len(chart.cell) == 1 else jnp.zeros(1)
    found = posterior(chart, z, precision, lean.astype("float32"))

    at_the_lines = jnp.minimum(found.variance, matmul(found.weight, _variance_at_the_lines(chart)))
    of_noise = found.variance - at_the_lines
    best = _best_fit(params, chart, found._replace(variance=of_noise), z, precision)
    noisier = _excess_noise(best.misfit, _feature_count(params))
    significance = _significance(params, amplitudes[..., 0])
    pulse = jnp.where(significance >= _LEAST_SIGNIFICANCE * jnp.sqrt(noisier), 1, jnp.nan)
    doubt = matmul(found.weight, chart.doubt)
    opinion = Opinion(found.mean * pulse[:, None], at_the_lines * doubt[:, None], of_noise * noisier[:, None])
    reading = Reading(opinion, jnp.where(complete, faintness, jnp.nan), None, None, best.misfit * pulse)
    if "energy_errors" not in params:
        return reading

    offset, scatter = params["energy_errors"]
    of_dead_channels = (params["energy_floor"] - params["whole_energy_floor"]) * jnp.maximum(doubt, 1)
    log_variance = offset * matmul(found.weight, chart.growth) + scatter + of_dead_channels
    energy = jnp.exp(best.log_energy) * jnp.where(jnp.isfinite(offset), pulse, jnp.nan)
    return reading._replace(energy=energy, energy_spread=energy * jnp.sqrt(log_variance + noisier * best.energy_noise))


def noise_of[Values: (np.ndarray, Array)](params: Params, log_heights: Values) -> tuple[Values, Values]:
    """Each event's noise variance over the scan's, and its precision along each axis, in NumPy or in JAX."""
    library = log_heights.__array_namespace__()
    live = params["live"]
    log_faintness = 2 * (params["log_heights"][None] - log_heights) * live[None]
    faintness = library.exp(log_faintness.sum(axis=1) / live.sum())
    new = library.maximum(1 - 1 / faintness, 0)  # the scatter already holds the noise of the scan's own events
    noise = ((library.exp(log_faintness) * new[:, None])[..., None] * params["axis_noise"][None]).sum(axis=1)
    return faintness, 1 / (1 + noise.astype("float32"))


def _best_fit(params: Params, chart: Map, found: Posterior, z: Array, precision: Array) -> _BestFit:
    node = found.weight.argmax(axis=1)
    slope = chart.slope[:, node]
    residual = z - chart.curve[node] - (slope * (found.mean - chart.nodes[node]).T[..., None]).sum(axis=0)
    gain = params["energy_gain"][None] * precision
    directly = (params["energy_gain"][None] ** 2 * (1 - precision)).sum(axis=1)
    through_position = ((gain[None] * slope).sum(axis=2).T ** 2 * found.variance).sum(axis=1)
    return _BestFit(
        log_energy=(gain * residual).sum(axis=1),
        energy_noise=directly + through_position,
        misfit=(residual**2 * precision).sum(axis=1) / _feature_count(params),
    )


def _excess_noise(misfit: Float[Array, " event"], features: Array) -> Float[Array, " event"]:
    """The noise variance over the calibration's. A weak event's misfit is nearly all noise, and so measures it."""
    excess = jnp.maximum(misfit - 1, 0)
    belief = jnp.minimum(1, excess / (_SURELY_NOISIER * jnp.sqrt(2 / features))) ** 2
    return 1 + belief * excess


def _significance(params: Params, heights: Float[Array, "event channel"]) -> Float[Array, " event"]:
    usual = jnp.exp(params["log_heights"]) * params["live"] / params["height_noise"]
    return matmul(heights / params["height_noise"][None], usual) / jnp.linalg.norm(usual)


def _variance_at_the_lines(chart: Map) -> Float[Array, "node target"]:
    extent = jnp.ptp(chart.nodes, axis=0)
    covariance, _ = small_inverse(information(chart.slope, jnp.ones_like(chart.curve[:1]), extent))
    return jnp.stack([row[index][0] for index, row in enumerate(covariance)], axis=1)


def _feature_count(params: Params) -> Array:
    return params["live"].sum() * params["columns"].shape[1]
