"""Jumps of the whole gain within a run, which are too large for a smooth curve and can swap one line for another."""

import itertools

import numpy as np
from jaxtyping import Float

from cdms_jax.selection import lines
from cdms_jax.selection.settings import ENERGY_WINDOW

_FEWEST_IN_A_BLOCK = 40
_MOST_BLOCKS = 32
_LEAST_JUMP = 0.08  # in the logarithm. The gain's curve follows smaller ones


def jump_times(
    time: Float[np.ndarray, " event"], total: Float[np.ndarray, " event"], lines_kev: tuple[float, ...]
) -> list[float]:
    """The time of the first event after each jump, found by seeking the lines in blocks of consecutive events."""
    usable = np.flatnonzero(np.isfinite(time) & (total > 0))
    order = usable[np.argsort(time[usable], kind="stable")]
    time, total = time[order], total[order]
    edges = np.linspace(0, len(time), 1 + min(len(time) // _FEWEST_IN_A_BLOCK, _MOST_BLOCKS)).astype(int)
    blocks = [
        (start, stop, scale)
        for start, stop in itertools.pairwise(edges)
        if np.isfinite(scale := lines.find_scale(total[start:stop], lines_kev, ENERGY_WINDOW))
    ]
    return [
        float(time[start + _first_after(total[start:stop], before, after, lines_kev)])
        for (start, _, before), (_, stop, after) in itertools.pairwise(blocks)
        if abs(np.log(after / before)) > _LEAST_JUMP
    ]


def _first_after(total: Float[np.ndarray, " event"], before: float, after: float, lines_kev: tuple[float, ...]) -> int:
    """The event from which on the second scale puts the events nearest to the lines."""

    def misfit(scale: float) -> np.ndarray:
        return np.minimum(np.abs(lines.offset_from_lines(total / scale, lines_kev)), ENERGY_WINDOW) ** 2

    return 1 + int(np.cumsum(misfit(before) - misfit(after))[:-1].argmin())
