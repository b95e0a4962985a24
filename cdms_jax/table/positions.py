"""Which events share a source position, though its label may jitter as a stage's readback does."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

TOLERANCE_MM = 2e-3  # covers float32, and positions typed to three decimals
MOST_POSITIONS = 1000
_FEWEST_EVENTS = 3  # at an average position, where there are more positions than cells
_CELLS = 32
_FEWEST_EVENTS_A_CELL = 20
_LONGEST_LINK_MM = 0.2  # under half of a beam's width
_WIDEST_JITTER_MM = 1.0
_SEPARATION = 5  # between neighbouring positions, in standard deviations of their labels
_MERGES_TO_BE_JITTER = 3  # labels for each position
_MOST_BOXES = 50_000


class Positions(NamedTuple):
    numbers: Int[np.ndarray, " event"]  # in ascending order of the first coordinate
    continuous: bool  # if so, as in Monte Carlo truth, the numbers are those of cells of neighbours


def find_positions(points: Float[np.ndarray, "event coordinate"], *groupings: np.ndarray) -> Positions:
    """Each of `groupings` numbers events that may be one stay of the source, such as those of one file."""
    if not points.size:
        return Positions(np.zeros(len(points), int), continuous=False)
    for groups in groupings:
        if _are_positions(points, groups):
            return find_positions(centres(points, groups)[groups])
    labels = _boxes(points, TOLERANCE_MM / 4)
    weights = np.bincount(labels)
    distinct = _means(points, labels)
    clusters = _clusters(distinct, weights)
    if clusters is not None and _are_few(len(points), clusters.max() + 1):
        return Positions(_in_order(points, clusters[labels]), continuous=False)
    return Positions(_in_order(points, _cells(points)), continuous=True)


def centres(
    points: Float[np.ndarray, "event coordinate"], numbers: np.ndarray
) -> Float[np.ndarray, "position coordinate"]:
    return _means(points, numbers).round(4) + 0.0


def stretches(points: Float[np.ndarray, "event coordinate"], order: np.ndarray) -> Int[np.ndarray, " event"]:
    """A number for each stretch of events, taken in this order, between two jumps of the label."""
    steps = np.linalg.norm(np.diff(points[order], axis=0), axis=1)
    jumps = steps > 2 * _SEPARATION * np.median(steps) + TOLERANCE_MM if len(steps) else steps > 0
    numbers = np.empty(len(points), int)
    numbers[order] = np.append(0, np.cumsum(jumps))
    return numbers


def _are_few(events: float, count: int) -> bool:
    return count <= _CELLS or count <= min(MOST_POSITIONS, events / _FEWEST_EVENTS)


def _are_positions(points: np.ndarray, groups: np.ndarray) -> bool:
    """Whether each group stays in one place, with labels that jitter."""
    count = groups.max() + 1
    if count == 1 or not _are_few(len(points), count):
        return False
    spreads = _spreads(points, groups, np.ones(len(points)))
    widest = min(_WIDEST_JITTER_MM, np.ptp(points, axis=0).max() / (4 * _SEPARATION))
    return bool(np.median(spreads) > TOLERANCE_MM and spreads.max() < min(widest, 3 * np.median(spreads)))


def _clusters(distinct: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
    """Labels chained by the longest link that leaves narrow groups far apart. None if there are too many."""
    extent = np.ptp(distinct, axis=0).max()
    if len(distinct) <= MOST_POSITIONS and _gaps(distinct).min() > 3 * _LONGEST_LINK_MM:
        return np.arange(len(distinct))
    link = _LONGEST_LINK_MM
    while link > TOLERANCE_MM / 4:
        groups = _chained(distinct, link)
        if groups is None:
            return None
        count = groups.max() + 1
        is_jitter = len(distinct) >= _MERGES_TO_BE_JITTER * count or link <= max(extent / 2000, TOLERANCE_MM / 2)
        if is_jitter and count <= MOST_POSITIONS and _stand_apart(distinct, groups, weights):
            return groups
        link /= 2
    return np.arange(len(distinct))


def _stand_apart(distinct: np.ndarray, groups: np.ndarray, weights: np.ndarray) -> bool:
    spreads = _spreads(distinct, groups, weights)
    sizes = np.bincount(groups, weights)
    full = sizes >= sizes.max() / 100  # a stray label is no neighbour
    usual = np.quantile(spreads, 0.5, weights=sizes, method="inverted_cdf")
    if full.sum() == 1:
        return bool(usual < _LONGEST_LINK_MM / 2 and len(distinct) > _CELLS)
    gap = np.median(_gaps(_means(distinct, groups)[full]))
    return bool(usual < min(_WIDEST_JITTER_MM, gap / _SEPARATION))


def _chained(points: np.ndarray, link: float) -> np.ndarray | None:
    """Groups of points whose boxes of this size touch."""
    from scipy.sparse import coo_array, csgraph
    from scipy.spatial import KDTree

    boxes = _boxes(points, link)
    if boxes.max() > _MOST_BOXES:
        return None
    corners = _means(np.round(points / link), boxes)
    pairs = KDTree(corners).query_pairs(1.5, p=np.inf, output_type="ndarray")
    touching = coo_array((np.ones(len(pairs)), pairs.T), shape=(len(corners),) * 2)
    return csgraph.connected_components(touching, directed=False)[1][boxes]


def _cells(points: np.ndarray) -> np.ndarray:
    cells = [np.arange(len(points))]
    for _ in range(int(np.log2(max(1, min(_CELLS, len(points) // _FEWEST_EVENTS_A_CELL))))):
        cells = [half for cell in cells for half in _halves(points, cell) if len(half)]
    numbers = np.empty(len(points), int)
    for number, cell in enumerate(cells):
        numbers[cell] = number
    return numbers


def _halves(points: np.ndarray, cell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Events with one label stay together."""
    values = points[cell, np.ptp(points[cell], axis=0).argmax()]
    middle = np.median(values)
    lower = values <= middle if middle < values.max() else values < middle
    return cell[lower], cell[~lower]


def _boxes(points: np.ndarray, size: float) -> np.ndarray:
    numbers = np.zeros(len(points), np.int64)
    for values in points.T:
        steps, distinct = pd.factorize(np.round(values / size) + 0.0)
        numbers = pd.factorize(numbers * len(distinct) + steps)[0]
    return numbers


def _in_order(points: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return np.lexsort(centres(points, groups).T[::-1]).argsort()[groups]


def _means(points: np.ndarray, groups: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    weighted = points if weights is None else points * weights[:, None]
    return (
        np.stack([np.bincount(groups, values) for values in weighted.T], axis=1) / np.bincount(groups, weights)[:, None]
    )


def _spreads(points: np.ndarray, groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
    squares = ((points - _means(points, groups, weights)[groups]) ** 2).mean(axis=1, keepdims=True)
    return np.sqrt(_means(squares, groups, weights)[:, 0])


def _gaps(points: np.ndarray) -> np.ndarray:
    """From each point to its nearest neighbour."""
    distances = np.linalg.norm(points[:, None] - points[None], axis=2)
    np.fill_diagonal(distances, np.inf)
    return distances.min(axis=1)
