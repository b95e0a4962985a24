"""The members that read times, or any other plain features: two rival forward models, and a straight line."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from cdms_jax import features
from cdms_jax.models.base import Params
from cdms_jax.models.blend.folds import RIVAL_POWER, merit
from cdms_jax.models.blend.forward import ADAPTIVE, CAUTIOUS, Family, fit_forward
from cdms_jax.models.blend.linear import fit_line
from cdms_jax.models.blend.posterior import Map, Opinion, posterior
from cdms_jax.models.blend.runs import RunSums, Seen, events_of_runs, run_sums, seen_in
from cdms_jax.models.data import TrainingData
from cdms_jax.runtime import eigh, matmul, solve_positive

MEMBERS = ("cautious forward model, leading edge", "adaptive forward model", "least squares")
_LEADING_EDGE = (*features.CROSSINGS[: features.CROSSINGS.index("r70") + 1], "start", "rise")
_AXES_A_TARGET = 12
_FADING_POWER = 4
_FEWEST_RUNS_FOR_A_CURVE = 3  # with fewer, least squares has all the weight
_NEGLIGIBLE = 1e-12  # of the largest eigenvalue


class View(NamedTuple):
    """Some of the features, with crossings timed from their own channel's r20, so that channels stray apart."""

    basis: Float[np.ndarray | Array, "feature new"]
    same_channel: Float[np.ndarray | Array, "new new"]


class Timing(NamedTuple):
    """What the splits share."""

    sums: RunSums
    leading_edge: View
    everything: View
    columns: Any  # (feature,): their places among the model's inputs


def gather(data: TrainingData, columns: np.ndarray) -> Timing:
    names = [data.names[index] for index in columns]
    events = events_of_runs(data.runs, np.isfinite(data.x)[:, columns].all(axis=1))
    sums = run_sums([data.x[some][:, columns] for some in events], [data.y[some] for some in events])
    return Timing(sums, _view(names, _LEADING_EDGE), _view(names), columns)


def fit(timing: Timing, slots: Int[Array, " slot"], tolerance: Array) -> Params:
    seen = seen_in(timing.sums, slots)
    centre = matmul(seen.present, seen.mean[:, : len(timing.columns)]) / seen.present.sum()
    cautious, cautious_error = _fit_view(seen, timing.leading_edge, CAUTIOUS)
    adaptive, adaptive_error = _fit_view(seen, timing.everything, ADAPTIVE)
    line = fit_line(seen, centre)
    errors = jnp.stack([cautious_error, adaptive_error, line.squared_error])
    return {
        "columns": timing.columns,
        "centre": centre,
        "cautious": cautious,
        "adaptive": adaptive,
        "line": line._asdict(),
        "squared_error": errors,
        "weight": jnp.where(seen.present.sum() < _FEWEST_RUNS_FOR_A_CURVE, jnp.eye(3)[2], _weights(errors, tolerance)),
    }


def _weights(errors: Float[Array, " member"], tolerance: Array) -> Float[Array, " member"]:
    """The two forward models share one vote, and the line has another."""
    rivals = merit(errors[:2], RIVAL_POWER)
    votes = jnp.stack([matmul(rivals, errors[:2]), errors[2]])
    forward, line = merit(votes, 1) * merit(votes, _FADING_POWER, tolerance)
    return jnp.append(forward * rivals, line) / (forward + line)


def opinions(params: Params, x: Float[Array, "event input"]) -> list[Opinion]:
    centred = x[:, params["columns"]] - params["centre"][None]
    complete = jnp.isfinite(centred).all(axis=1)
    centred = jnp.where(complete[:, None], centred, 0)
    line = params["line"]
    straight = matmul(centred, line["slopes"]) + line["intercept"][None]
    forwards = [_placed(params[name], centred.astype("float32")) for name in ("cautious", "adaptive")]
    none = jnp.zeros_like(straight)
    members = [*forwards, (straight, none + line["variance"][None])]
    return [Opinion(jnp.where(complete[:, None], mean, jnp.nan), variance, none) for mean, variance in members]


def _view(names: list[str], quantities: tuple[str, ...] = ()) -> View:
    """Of these quantities, or of all features if there are none. A name that is not ours is a channel of its own."""
    parsed = [features.parse(name) or (name, "") for name in names]
    basis = np.eye(len(names))
    for index, (channel, quantity) in enumerate(parsed):
        zero = features.column(channel, features.TIME_ZERO)
        if quantity in features.CROSSINGS and zero in names and zero != names[index]:
            basis[names.index(zero), index] = -1
    chosen = [index for index, (_, quantity) in enumerate(parsed) if quantity in quantities] or slice(None)
    channels = np.array([channel for channel, _ in parsed])[chosen]
    return View(basis[:, chosen], np.equal.outer(channels, channels).astype(float))


def _fit_view(whole: Seen, view: View, family: Family) -> tuple[Params, Float[Array, ""]]:
    """Prediction needs only the few axes of unit scatter along which the runs differ most."""
    seen = whole.mapped(jnp.asarray(view.basis))
    width = len(view.same_channel)
    model = fit_forward(seen, family, jnp.asarray(view.same_channel), jnp.zeros((0, width)))
    means = (seen.mean[:, :width] - model.centre[None]) * seen.present[:, None]
    solved = solve_positive(model.covariance, means.T)
    values, vectors = eigh(matmul(means, solved))
    count = min(width, _AXES_A_TARGET * len(model.chart.cell))
    size = jnp.sqrt(jnp.where(values > _NEGLIGIBLE * values[-1], values, jnp.inf))
    axes = matmul(solved, (vectors / size[None])[:, -count:])
    params = {"axes": matmul(view.basis, axes), **model.chart.along(axes)._asdict()}
    return {name: values.astype("float32") for name, values in params.items()}, model.squared_error


def _placed(params: Params, centred: Float[Array, "event feature"]) -> tuple[Array, Array]:
    """The position and its variance."""
    chart = Map(*(params[name] for name in Map._fields))
    z = matmul(centred, params["axes"])
    found = posterior(chart, z, jnp.ones_like(z[:1]), jnp.zeros(1, z.dtype))
    return found.mean, found.variance * matmul(found.weight, chart.doubt)[:, None]
