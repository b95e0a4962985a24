"""Fitting the forward model: features = curve(position) + the run's offset + the event's scatter.

Every setting of a family is scored on runs that it did not see. The model is their mean, weighted by merit.
"""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cdms_jax.models.blend.curves import Curve, Pooling, Scatter, Smoothness, fit_curve
from cdms_jax.models.blend.folds import Errors, left_out_errors, merit
from cdms_jax.models.blend.nodes import Frame, frame_of, nodes_round
from cdms_jax.models.blend.posterior import Map, small_inverse
from cdms_jax.models.blend.runs import Seen
from cdms_jax.runtime import einsum, matmul, solve_positive

_SETTING_POWER = 4
_LEAST_SCATTER = 1e-6  # of a feature's variance over the scan, which keeps float32 enough for prediction
_LEAST_MOVEMENT = 1e-3  # of the source within a run, in units of half the scan, for its effect to be taken out
_DOUBT = (0.5, 25.0)  # how far a new run's offset may be taken to shrink inside the scan, and grow beyond it
# A channel's response levels off towards the crystal's wall, which no curve through the scan foresees. So the
# doubt doubles again at this distance from the scan, in units of half its extent.
_DOUBLING = 0.05


class Family(NamedTuple):
    """All combinations of these are tried."""

    lengths: tuple[float, ...]
    nuggets: tuple[float, ...]
    poolings: tuple[tuple[float, float, float], ...]
    pooling_power: int = 0  # above zero, the best pooling takes nearly all the weight


# For runs that stand far off any curve, in ways that other runs repeat.
CAUTIOUS = Family((0.5, 1.0, 2.0), (0.03, 0.1, 0.3), ((0.3, 0.0, 0.0), (1.0, 0.0, 0.0), (3.0, 0.0, 0.0)))
# For runs whose channels each stray by themselves, by anything from much to nothing.
ADAPTIVE = Family((1.0, 2.0, 4.0), (3e-4, 0.01, 0.3), ((0.15, 0.3, 0.1),))
# For waveforms, whose runs either differ in ways of their own, or much as their events do.
EITHER = ADAPTIVE._replace(poolings=((0.5, 1.0, 0.0), (0.15, 0.5, 0.3)), pooling_power=16)


class Forward(NamedTuple):
    chart: Map  # of the features less their centre
    centre: Float[Array, " feature"]
    covariance: Float[Array, "feature feature"]
    squared_error: Float[Array, ""]  # of position in mm², at all runs that were left out
    nuisance_errors: Errors


class _Problem(NamedTuple):
    """With standardised features. The unknowns are an event's position in the frame, then the nuisances."""

    frame: Frame
    means: Float[Array, "slot feature"]
    scatter: Scatter
    nuisances: Float[Array, "nuisance feature"]


def fit_forward(
    seen: Seen, family: Family, same_channel: Float[Array, "feature feature"], nuisances: Float[Array, "_ feature"]
) -> Forward:
    """Each event's features may also move by an unknown amount, of variance 1, along each of the `nuisances`."""
    features = len(same_channel)
    deviation = seen.deviation()[:features]
    problem = _problem(seen.mapped(jnp.diag(1 / deviation)), same_channel, nuisances / deviation[None])
    frame = problem.frame
    targets = len(frame.middle_mm)
    smoothness = Smoothness(*jnp.array(list(itertools.product(family.lengths, family.nuggets))).T)
    poolings = Pooling(*jnp.array(family.poolings).T)

    def fit_all(trained: Array) -> tuple[Curve, Float[Array, "smoothness pooling feature feature"]]:
        curves = jax.vmap(lambda one: fit_curve(one, frame.positions, problem.means, trained))(smoothness)
        pooled = jax.vmap(jax.vmap(problem.scatter.with_offsets, (None, 0)), (0, None))
        return curves, pooled(jax.vmap(Curve.offsets)(curves), poolings)

    def errors_at(trained: Array, tested: Array) -> Errors:
        errors = jax.vmap(lambda curve, covariances: _errors(problem, curve, covariances, tested))(*fit_all(trained))
        return Errors(*(part.reshape(-1, *part.shape[2:]) for part in errors))

    overall, inside = left_out_errors(errors_at, seen.present, frame.inside)
    squared_error = overall.total[:, :targets].sum(axis=1)
    weight = _weights(squared_error, family)
    errors = Errors(*(matmul(weight.ravel(), part) for part in inside))

    curves, covariances = fit_all(seen.present)
    covariance = einsum("sp,spfg->fg", weight, covariances)
    unit = jnp.where(jnp.isfinite(deviation), deviation, 0)
    chart = _chart(problem, curves, weight.sum(axis=1), covariance, errors)
    # A constant feature gets a flat curve and a variance of 1, and so has no say.
    covariance = covariance * jnp.outer(unit, unit) + jnp.diag(unit == 0) + matmul(nuisances.T, nuisances)
    return Forward(
        chart=chart._replace(curve=chart.curve * unit[None], slope=chart.slope * unit[None, None]),
        centre=matmul(seen.present, seen.mean[:, :features]) / seen.present.sum(),
        covariance=covariance,
        squared_error=matmul(weight.ravel(), squared_error) * frame.half_mm**2,
        nuisance_errors=Errors(*(matmul(weight.ravel(), part[:, targets:]) for part in overall)),
    )


def _weights(squared_error: Float[Array, " setting"], family: Family) -> Float[Array, "smoothness pooling"]:
    grid = (-1, len(family.poolings))
    of_pooling = merit(squared_error.reshape(grid).min(axis=0), family.pooling_power)
    weight = merit(squared_error, _SETTING_POWER).reshape(grid) * of_pooling[None]
    return weight / weight.sum()


def _problem(seen: Seen, same_channel: Array, nuisances: Array) -> _Problem:
    features = len(same_channel)
    frame = frame_of(seen.mean[:, features:], seen.present)
    # Where the events of a run have positions of their own, what those explain is no scatter.
    cross = seen.within[features:, :features]
    movement = seen.within[features:, features:] + (_LEAST_MOVEMENT * frame.half_mm) ** 2 * jnp.eye(len(cross))
    within = seen.within[:features, :features] - matmul(cross.T, solve_positive(movement, cross))
    # It is shrunk towards its diagonal as far as the events are too few for the features.
    shrinkage = (features / jnp.maximum(seen.events.sum() - seen.present.sum(), 1)) ** 3
    within += jnp.diag(shrinkage * jnp.diag(within) + _LEAST_SCATTER)
    scatter = Scatter(within, solve_positive(within, jnp.eye(features)), same_channel)
    return _Problem(frame, seen.mean[:, :features], scatter, nuisances)


def _gains(
    slope: Float[Array, "point target feature"], nuisances: Array, covariance: Array
) -> tuple[Float[Array, "point unknown feature"], Float[Array, "point unknown unknown"]]:
    """To first order and with priors of variance 1: how the unknowns follow the features, and their covariance."""
    directions = jnp.concatenate([slope, jnp.broadcast_to(nuisances, (len(slope), *nuisances.shape))], axis=1)
    pull = solve_positive(covariance, directions.reshape(-1, len(covariance)).T).T.reshape(directions.shape)
    information = (pull[:, :, None] * directions[:, None]).sum(axis=3) + jnp.eye(directions.shape[1])[None]
    inverse, _ = small_inverse([list(row) for row in jnp.moveaxis(information, 0, 2)])
    variance = jnp.moveaxis(jnp.array(inverse), 2, 0)
    return (variance[..., None] * pull[:, None]).sum(axis=2), variance


def _errors(problem: _Problem, curve: Curve, covariances: Array, tested: Array) -> Errors:
    """Of one curve with each covariance, at runs that they did not see."""
    positions = problem.frame.positions[tested]
    expected, slope = curve.at(positions)
    residual = problem.means[tested] - expected

    def errors(covariance: Array) -> Errors:
        gain, variance = _gains(slope, problem.nuisances, covariance)
        # Where the curve is flat, the estimate falls back on the middle of the scan.
        fallback = (variance[..., : positions.shape[1]] * positions[:, None]).sum(axis=2)
        offset = (gain * residual[:, None]).sum(axis=2) - fallback
        return Errors(offset**2, (matmul(gain, problem.scatter.covariance[None]) * gain).sum(axis=2))

    return jax.vmap(errors)(covariances)


def _chart(
    problem: _Problem, curves: Curve, weight: Float[Array, " smoothness"], covariance: Array, errors: Errors
) -> Map:
    """The weighted mean of the curves, with the doubt that makes its variance that of the left-out runs."""
    frame = problem.frame
    present = curves.present[0]
    targets = len(frame.middle_mm)
    nodes = nodes_round(frame.positions, present)

    def averaged(values: Array) -> Array:
        return einsum("s,s...->...", weight, values)

    def mean_curve(points: Array) -> list[Array]:
        return [averaged(part) for part in jax.vmap(Curve.at, (0, None))(curves, points)]

    curve, slope = mean_curve(nodes.points)
    _, variance = _gains(mean_curve(frame.positions)[1], problem.nuisances, covariance)
    claimed = matmul(frame.inside, jnp.trace(variance[:, :targets, :targets], axis1=1, axis2=2)) / frame.inside.sum()
    growth = jnp.clip(averaged(jax.vmap(Curve.doubt, (0, None, None))(curves, nodes.points, frame.inside)), *_DOUBT)
    beyond = 1 + jnp.sqrt(nodes.outside / _DOUBLING)
    return Map(
        nodes=frame.middle_mm[None] + frame.half_mm * nodes.points,
        cell=frame.half_mm * nodes.cell,
        log_prior=nodes.log_prior,
        outside=nodes.outside,
        doubt=(errors.scatter[:targets].sum() + growth * beyond * errors.offset[:targets].sum()) / claimed,
        growth=growth,
        curve=curve - curves.centre[:1],
        slope=jnp.moveaxis(slope, 1, 0) / frame.half_mm,
    )
