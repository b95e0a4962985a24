"""Sudden steps in a noisy series of vectors, among outliers and slow drifts."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

FEWEST_EVENTS = 8  # on each side of a step
MAD_TO_SIGMA = 1.4826
MOST_PAIRS = 4000
_CORE_SIGMAS = 2.5  # how far beyond the usual distance from the centre an event still counts in full
_TRIMMINGS = 4
_PLACES_A_WINDOW = 8
_WIDEST_SIDE = 2000  # more events than these add nothing to a step's size but drift
_DRIFT_PENALTIES = np.array([0.0, 24.0, 32.0, 40.0])  # the χ² that a drift of each degree must gain


class StepFit(NamedTuple):
    size: Float[np.ndarray, " column"]
    error: Float[np.ndarray, " column"]
    evidence: Float[np.ndarray, " column"]  # the χ² that the step gains over the best smooth drift


def pairs(events: int) -> Int[np.ndarray, " pair"]:
    """The first events of a sample of neighbours."""
    return np.arange(0, events - 1, 1 + events // MOST_PAIRS)


def scatter(values: Float[np.ndarray, "event column"]) -> Float[np.ndarray, "pair column"]:
    """A sample of the noise, from neighbouring events, which share any step or drift."""
    first = pairs(len(values))
    return (values[first + 1] - values[first]).astype(float) / np.sqrt(2)


def in_core(whitened: Float[np.ndarray, "event column"]) -> Bool[np.ndarray, " event"]:
    return _squared(whitened) < _core_radius(whitened) ** 2


def in_core_of_piece(whitened: Float[np.ndarray, "event column"], edges: list[int]) -> Bool[np.ndarray, " event"]:
    """`edges` run from 0 to the number of events."""
    return np.concatenate([in_core(piece - np.median(piece, axis=0)) for piece in np.split(whitened, edges[1:-1])])


def window_round(
    split: int, start: int, stop: int, core: Bool[np.ndarray, " event"]
) -> tuple[Int[np.ndarray, " near"], Float[np.ndarray, " near"]]:
    """The core events that judge a step before the event `split`, and their places, which are positive after it."""
    start = max(start, split - _WIDEST_SIDE)
    events = start + np.flatnonzero(core[start : min(stop, split + _WIDEST_SIDE)])
    return events, events - split + 0.5


def has_both_sides(place: Float[np.ndarray, " event"]) -> bool:
    """Whether `fit_step` has enough to go on, once outliers are gone."""
    return bool(min((place < 0).sum(), (place > 0).sum()) > FEWEST_EVENTS // 2)


def fit_whitening(noise: Float[np.ndarray, "pair column"], floor: float) -> Float[np.ndarray, "column column"]:
    """The matrix that gives the noise unit covariance, outliers apart. No σ is below `floor`."""
    whitening = np.diag(1 / (MAD_TO_SIGMA * np.median(np.abs(noise), axis=0) + floor))
    for _ in range(_TRIMMINGS):
        core = noise[in_core(noise @ whitening)]
        if len(core) <= noise.shape[1]:
            break
        covariance = core.T @ core / (len(core) - noise.shape[1])
        # A covariance from few events has axes that only seem narrow.
        covariance += np.diag(np.diag(covariance) * (noise.shape[1] / len(core)) ** 2 + floor**2)
        whitening = np.linalg.cholesky(np.linalg.inv(covariance))
    return whitening


def propose_steps(whitened: Float[np.ndarray, "event column"], threshold: float) -> list[int]:
    """Split the series until no piece's mean changes by the χ² `threshold`. A drift is split too."""
    noise = _clipped(scatter(whitened))
    variances, axes = np.linalg.eigh(noise.T @ noise / len(noise))
    with_outliers = axes / np.sqrt(np.maximum(variances, 1))
    edges = [0, len(whitened)]
    pieces = [(0, len(whitened))]
    while pieces:
        start, stop = pieces.pop()
        if stop - start < 2 * FEWEST_EVENTS:
            continue
        piece = whitened[start:stop]
        chi2, windows = _changes(_clipped(piece - np.median(piece, axis=0)) @ with_outliers)
        splits = [start + split for split in _strongest(piece, chi2[chi2 > threshold], windows[chi2 > threshold])]
        edges += splits
        pieces += itertools.pairwise(sorted([start, *splits, stop])) if splits else []
    edges.sort()
    # An early split was placed with other steps still in its window.
    for index in range(1, len(edges) - 1):
        start, split, stop = edges[index - 1 : index + 2]
        edges[index] = start + _placed(whitened[start:stop], split - start)
    return edges[1:-1]


def fit_step(values: Float[np.ndarray, "event column"], place: Float[np.ndarray, " event"]) -> StepFit:
    """Each column's step where `place` turns positive, on top of whatever drift that column needs."""
    centred = values - values.mean(axis=0)
    drifts = np.linalg.qr(np.vander(place / np.abs(place).max(), len(_DRIFT_PENALTIES), increasing=True))[0]
    after = (place > 0).astype(float)
    of_values = drifts.T @ centred
    of_step = (drifts.T @ after)[:, None]
    # Row k is what is left after a polynomial of degree k.
    smooth = (centred**2).sum(axis=0) - np.cumsum(of_values**2, axis=0)
    weight = after.sum() - np.cumsum(of_step**2, axis=0)
    size = (after @ centred - np.cumsum(of_step * of_values, axis=0)) / weight
    stepped = smooth - weight * size**2
    variance = np.maximum(stepped[-1], 0) / (len(values) - len(_DRIFT_PENALTIES) - 1) + np.finfo(np.float32).tiny
    penalty = _DRIFT_PENALTIES[:, None]
    with_step = stepped / variance + penalty
    degree = with_step.argmin(axis=0)
    evidence = (smooth / variance + penalty).min(axis=0) - with_step.min(axis=0)
    return StepFit(size[degree, np.arange(len(degree))], np.sqrt(variance / weight[degree, 0]), evidence)


def share_of_best_split(values: Float[np.ndarray, "event column"], split: int) -> Float[np.ndarray, " column"]:
    """The χ² that each column gains from a step before the event `split`, over the most that any step gains."""
    before = np.arange(1, len(values))[:, None]
    gains = np.cumsum(values - values.mean(axis=0), axis=0)[:-1] ** 2 / (before * (len(values) - before))
    return gains[split - 1] / (gains.max(axis=0) + np.finfo(float).tiny)


def _changes(values: np.ndarray) -> tuple[Float[np.ndarray, " window"], Int[np.ndarray, "window 3"]]:
    """The χ² between the means of the two halves of windows of every width; and their start, middle and stop."""
    count = len(values)
    sums = np.vstack([np.zeros(values.shape[1]), np.cumsum(values, axis=0)])
    windows = []
    for width in FEWEST_EVENTS * 2 ** np.arange(int(np.log2(count / FEWEST_EVENTS)) + 2):
        middle = np.arange(FEWEST_EVENTS, count - FEWEST_EVENTS + 1, 1 + width // _PLACES_A_WINDOW)
        windows.append(np.stack([np.maximum(middle - width, 0), middle, np.minimum(middle + width, count)]))
    edges = np.hstack(windows)
    sizes = np.diff(edges, axis=0)
    before, after = np.diff(sums.take(edges, axis=0), axis=0) / sizes[..., None]
    return _squared(after - before) / (1 / sizes).sum(axis=0), edges.T


def _strongest(piece: np.ndarray, chi2: np.ndarray, windows: np.ndarray) -> Iterator[int]:
    """The split of the strongest window, then of the strongest that holds no split yet, and so on."""
    windows = windows[np.argsort(-chi2)]
    while len(windows):
        start, middle, stop = windows[0].tolist()
        split = start + _placed(piece[start:stop], middle - start)
        windows = windows[(windows[:, 0] >= split) | (windows[:, 2] <= split)]
        yield split


def _placed(window: np.ndarray, guess: int) -> int:
    """The likeliest split between the levels on the two sides of a guess. Student's tails give outliers little say."""
    from_before = _squared(window - np.median(window[:guess], axis=0))
    from_after = _squared(window - np.median(window[guess:], axis=0))
    freedom = window.shape[1] + 2
    log_likelihood = np.cumsum(np.log((freedom + from_after) / (freedom + from_before)))
    return FEWEST_EVENTS + int(log_likelihood[FEWEST_EVENTS - 1 : -FEWEST_EVENTS].argmax())


def _clipped(whitened: np.ndarray) -> np.ndarray:
    excess = np.sqrt(_squared(whitened)) / (_core_radius(whitened) - 1)
    return whitened / np.maximum(excess, 1)[:, None]


def _core_radius(whitened: np.ndarray) -> float:
    return np.sqrt(whitened.shape[1]) + _CORE_SIGMAS


def _squared(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("ec,ec->e", vectors, vectors)
