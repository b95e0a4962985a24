"""The part of the crystal that a scan covered. It comes from the positions alone, held-out ones included."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from cdms_jax import runtime

_MARGIN = 0.4  # of half the scan's extent
_NEAR = 0.02  # of the extent
_THIN = 0.25  # a line that runs between two of the directions seems nearly so wide, for its length


class Region(NamedTuple):
    """The positions' convex hull, as far as a fan of directions shows it."""

    directions: Any  # (target, direction)
    reaches: Any  # (direction,)
    margin: Any  # in mm. No prediction farther out can be trusted

    @property
    def extent(self) -> float:
        """In mm, along the coordinate that spans most."""
        return 2 * float(self.margin) / _MARGIN

    @property
    def slant(self) -> float:
        """The correlation of errors in the first two coordinates: ±1 for a scan along a slanted line, or else 0."""
        if len(self.directions) != 2:
            return 0.0
        widths = self.reaches + self.reaches[::-1]
        along = self.directions[:, widths.argmax()]
        return float(np.sign(along.prod())) if widths.min() < _THIN * widths.max() else 0.0

    def holds(self, position: Float[np.ndarray, "event target"]) -> Bool[np.ndarray, " event"]:
        """But for about an event's error. It holds no position that is NaN."""
        return (position @ self.directions <= self.reaches + _NEAR * self.extent).all(axis=1)

    def is_far_outside(self, position: Float[np.ndarray, "event target"]) -> Bool[np.ndarray, " event"]:
        return (position @ self.directions > self.reaches + self.margin).any(axis=1)

    def widened_at_the_edge(
        self, position: Float[Array, "event target"], sigma: Float[Array, "event target"]
    ) -> Float[Array, "event target"]:
        """For a model with one σ for all events, which pulls those beyond the scan back to its edge."""
        outside = (runtime.matmul(position, self.directions) - self.reaches[None]).max(axis=1, keepdims=True)
        return jnp.sqrt(sigma**2 + jnp.maximum(outside + sigma / 2, 0) ** 2)


def region_round(positions: Float[np.ndarray, "position target"]) -> Region:
    targets = positions.shape[1]
    lattice = np.stack(np.meshgrid(*[np.arange(-2.0, 3)] * targets)).reshape(targets, -1)
    lattice = lattice[:, lattice.any(axis=0)]
    directions = lattice / np.linalg.norm(lattice, axis=0)
    margin = _MARGIN * np.ptp(positions, axis=0).max() / 2
    return Region(directions, (positions @ directions).max(axis=0), np.asarray(margin))
