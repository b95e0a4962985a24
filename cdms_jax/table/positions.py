"""Which events share a source position."""

import numpy as np
from jaxtyping import Float, Int

TOLERANCE_MM = 2e-3  # covers float32, and positions typed to three decimals
MOST_POSITIONS = 256
_CELLS = 32
_EVENTS_BETWEEN_VISITS = 100


def number_positions(points: Float[np.ndarray, "event coordinate"]) -> Int[np.ndarray, " event"]:
    """A number for each position, in ascending order.

    Where nearly every event has its own position, as in Monte Carlo truth, neighbours are put in cells.
    """
    numbers = np.zeros(len(points), np.int64)
    for values in points.T:
        distinct, which = np.unique(values, return_inverse=True)
        steps = np.concatenate([[0], np.cumsum(np.diff(distinct) > TOLERANCE_MM / 2)])
        numbers = np.unique(numbers * len(distinct) + steps[which], return_inverse=True)[1]
    count = numbers.max(initial=0) + 1
    if count <= MOST_POSITIONS and (count <= _CELLS or 2 * count <= len(points)):
        return numbers
    cells = [np.arange(len(points))]
    while len(cells) < min(_CELLS, len(points) // 20):
        cells = [half for cell in cells for half in _halves(points, cell)]
    for number, cell in enumerate(cells):
        numbers[cell] = number
    return numbers


def centres(
    points: Float[np.ndarray, "event coordinate"], numbers: np.ndarray
) -> Float[np.ndarray, "position coordinate"]:
    return np.stack([np.bincount(numbers, values) / np.bincount(numbers) for values in points.T], axis=1).round(4) + 0.0


def visits(time: np.ndarray, positions: np.ndarray) -> Int[np.ndarray, " event"]:
    """A number for each stay of the source at one position."""
    rank, order = time.argsort(kind="stable").argsort(), np.lexsort((time, positions))
    new = (np.diff(positions[order]) != 0) | (np.diff(rank[order]) > _EVENTS_BETWEEN_VISITS)
    return np.append(0, np.cumsum(new))[order.argsort()]


def _halves(points: np.ndarray, cell: np.ndarray) -> list[np.ndarray]:
    widest = np.ptp(points[cell], axis=0).argmax()
    return np.array_split(cell[np.argsort(points[cell, widest], kind="stable")], 2)
