"""Where the training events lie: a smooth surface over position, each run's offset from it, and the events' scatter.

It does not depend on the model, and is used only to tell whether new events are like the old.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from cdms_jax import runtime

# Lengths are in units of half the scan's extent.
_LENGTHS = (0.25, 0.5, 1.0)
_NUGGET = 0.03  # a run's offset, in variance, beside the surface's
_REACH = 1.25
_NODES_AN_AXIS = {1: 96, 2: 40, 3: 14}
_FOREIGN = 4.0  # events beyond so many times the median squared distance from their run do not shape the scatter
_UNSEEN_OFFSETS = 0.3  # the share of the offsets' size that is also allowed in every other direction
_RESOLUTION = 1e-6  # in variance, so that noiseless features still have a metric


class Surface(NamedTuple):
    """In coordinates in which a new run's events scatter round the surface with unit variance."""

    centre: Any  # (quantity,)
    whitening: Any  # (quantity, axis)
    nodes: Any  # (node, axis)


def fit_surface(
    values: Float[np.ndarray, "event quantity"],
    y: Float[np.ndarray, "event target"],
    runs: Int[np.ndarray, " event"],
    same_channel: Bool[np.ndarray, "quantity quantity"],
) -> Surface:
    centre = np.median(values, axis=0)
    scale = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), np.inf)
    standard = (values - centre) / scale
    events = [np.flatnonzero(runs == run) for run in np.unique(runs)]
    means = np.array([np.median(standard[rows], axis=0) for rows in events])
    scatter = _scatter(np.concatenate([standard[rows] - mean for rows, mean in zip(events, means, strict=True)]))
    grid, offsets = _smoothed(np.array([y[rows].mean(axis=0) for rows in events]), means, scatter)
    covariance = scatter + _between_runs(offsets, scatter, same_channel) + _within_cells(grid)
    whitening = np.linalg.cholesky(np.linalg.inv(covariance))
    return Surface(centre, whitening / scale[:, None], grid.reshape(-1, len(centre)) @ whitening)


def residuals(surface: Surface, values: Float[np.ndarray, "event quantity"]) -> Float[np.ndarray, "event axis"]:
    """From the nearest point of the surface."""
    return runtime.over_rows(residual_kernel(), surface, values)


@functools.cache
def residual_kernel() -> Callable[[Surface, Any], Any]:
    def residual(surface: Surface, values: Float[Array, "event quantity"]) -> Float[Array, "event axis"]:
        offsets = (values - surface.centre[None]).astype("float32")
        whitening, nodes = jax.tree.map(lambda part: part.astype("float32"), surface[1:])
        points = runtime.matmul(offsets, whitening)
        nearness = runtime.matmul(points, nodes.T) - (nodes**2).sum(axis=1)[None] / 2
        return points - runtime.gather(nodes, nearness.argmax(axis=1))

    return runtime.compile_sharded(residual)


def _scatter(deviations: Float[np.ndarray, "event quantity"]) -> Float[np.ndarray, "quantity quantity"]:
    """The covariance without background and bad pulses, shrunk as far as the events are too few."""

    def covariance(some: np.ndarray) -> np.ndarray:
        plain = some.T @ some / len(some)
        return plain + np.diag(np.diag(plain) * (len(plain) / len(some)) ** 2 + _RESOLUTION)

    scatter = covariance(deviations)
    for _ in range(3):
        distances = (deviations @ np.linalg.inv(scatter) * deviations).sum(axis=1)
        scatter = covariance(deviations[distances <= _FOREIGN * np.median(distances)])
    return scatter


def _smoothed(positions: np.ndarray, means: np.ndarray, scatter: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A Gaussian process through the means: its values on a grid, and each run's offset when it is left out."""
    half = np.ptp(positions, axis=0) / 2
    places = (positions - positions.min(axis=0) - half) / half.max()
    metric = np.linalg.inv(scatter)

    def fitted(length: float) -> tuple[np.ndarray, np.ndarray]:
        inverse = np.linalg.inv(_kernel(places, places, length) + _NUGGET * np.eye(len(places)))
        weights = inverse @ means
        return weights, weights / np.diag(inverse)[:, None]

    fits = {length: fitted(length) for length in _LENGTHS}
    best = min(fits, key=lambda length: (fits[length][1] @ metric * fits[length][1]).sum())
    weights, offsets = fits[best]
    reaches = half / half.max() + _REACH - 1
    axes = [np.linspace(-reach, reach, _NODES_AN_AXIS[len(half)]) for reach in reaches]
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    values = _kernel(grid.reshape(-1, len(half)), places, best) @ weights
    return values.reshape(*grid.shape[:-1], -1), offsets


def _kernel(left: np.ndarray, right: np.ndarray, length: float) -> np.ndarray:
    """Bumps, a plane and a constant."""
    plane = left @ right.T
    apart = (left**2).sum(axis=1)[:, None] - 2 * plane + (right**2).sum(axis=1)
    return np.exp(-apart / (2 * length**2)) + plane + 3


def _between_runs(offsets: np.ndarray, scatter: np.ndarray, same_channel: np.ndarray) -> np.ndarray:
    """A dozen runs show only some directions, so each channel's offsets may also come alone, or be of a new kind."""
    seen = offsets.T @ offsets / len(offsets)
    size = np.trace(np.linalg.solve(scatter, seen)) / len(scatter)
    return (seen + seen * same_channel) / 2 + _UNSEEN_OFFSETS * size * scatter


def _within_cells(grid: np.ndarray) -> np.ndarray:
    """What the spacing of the nodes adds."""
    steps = [np.diff(grid, axis=axis).reshape(-1, grid.shape[-1]) for axis in range(grid.ndim - 1)]
    return np.sum([step.T @ step / len(step) for step in steps], axis=0) / 12
