"""The prior on position: flat over the scan and a margin round it, as a lattice of overlapping cells."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cdms_jax.runtime import matmul

_NODES_AN_AXIS = {1: 32, 2: 17, 3: 8}
_MARGIN = 0.4  # in units of half the scan's extent; more for a sparse scan
_MARGIN_IN_SPACINGS = 1.5
_CELL_IN_SPACINGS = 0.6  # Gaussian cells of this σ add up to a flat prior
_FALL = 0.05  # beyond the margin, the prior falls by a factor e over this distance
_SMALLEST_MM = 1e-6


class Frame(NamedTuple):
    """Positions from the middle of the scan, in units of half its extent."""

    middle_mm: Float[Array, " target"]
    half_mm: Float[Array, ""]
    positions: Float[Array, "slot target"]
    inside: Float[Array, " slot"]  # 1 for a run, unless it ends a line that has others between its ends


class Nodes(NamedTuple):
    """In the frame's units."""

    points: Float[Array, "node target"]
    cell: Float[Array, " target"]
    log_prior: Float[Array, " node"]
    outside: Float[Array, " node"]  # the distance from the scan


def frame_of(positions_mm: Float[Array, "slot target"], present: Float[Array, " slot"]) -> Frame:
    here = present[:, None] > 0
    low = jnp.where(here, positions_mm, jnp.inf).min(axis=0)
    high = jnp.where(here, positions_mm, -jnp.inf).max(axis=0)
    middle = (low + high) / 2
    half = jnp.maximum((high - low).max() / 2, _SMALLEST_MM)
    between = present * ((positions_mm > low[None]) & (positions_mm < high[None]))[:, 0]
    inside = jnp.where(between.any(), between, present) if len(middle) == 1 else present
    return Frame(middle, half, jnp.where(here, (positions_mm - middle[None]) / half, 0), inside)


def nodes_round(positions: Float[Array, "slot target"], present: Float[Array, " slot"]) -> Nodes:
    targets = positions.shape[1]
    spacing = 2 / jnp.maximum(present.sum() ** (1 / targets) - 1, 1)
    margin = jnp.maximum(_MARGIN, _MARGIN_IN_SPACINGS * spacing / targets)
    reach = jnp.abs(positions).max(axis=0) + margin
    count = _NODES_AN_AXIS[targets]
    points = reach[None] * _lattice(count, targets)
    outside = jnp.maximum(_outside_hull(points, positions, present), 0)
    log_prior = -jnp.maximum(outside - margin, 0) / _FALL
    return Nodes(points, _CELL_IN_SPACINGS * 2 * reach / (count - 1), log_prior, outside)


def _outside_hull(points: Array, positions: Array, present: Array) -> Float[Array, " node"]:
    """How far each point lies outside the positions' convex hull, judged along a fan of directions."""
    fan = _lattice(5, positions.shape[1])
    fan = fan[fan.any(axis=1)]
    directions = fan.T / np.linalg.norm(fan, axis=1)
    edge = jnp.where(present[:, None] > 0, matmul(positions, directions), -jnp.inf).max(axis=0)
    return (matmul(points, directions) - edge[None]).max(axis=1)


def _lattice(count: int, targets: int) -> Float[np.ndarray, "point target"]:
    return np.stack(np.meshgrid(*[np.linspace(-1, 1, count)] * targets), axis=-1).reshape(-1, targets)
