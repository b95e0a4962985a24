"""A run's start times, and how far they lie from where the pulses' shapes put them. Times are in µs here."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from cdms_jax.selection import steps
from cdms_jax.selection.steps import MAD_TO_SIGMA

FLOOR_US = 0.01  # no time is known better, however regular a table looks
_BLOCK = 60  # events that share a usual shape
_BLOCK_SAMPLE = 15  # how many of them give it
_ODD_SHAPE = 3.0  # the mean of the shapes' |deviations| in σ, beyond which an event is not the source's
_PAIRS_A_TERM = 10  # with fewer, a regression on the shapes would fit the noise
_COORDINATES = 3  # the shapes' leading components, which stand in for the place on the crystal
_FARTHEST_SIGMAS = 3.0  # to which a polynomial in those is trusted
_PRODUCTS = [
    list(factors)
    for degree in (2, 3)
    for factors in itertools.combinations_with_replacement(range(_COORDINATES), degree)
]
_CURVES_GAIN = 1.2  # by which curved terms must shrink some channel's noise

Terms = Callable[[Float[np.ndarray, "event shape"]], Float[np.ndarray, "event term"]]


class Starts(NamedTuple):
    """What alignment reads of each event."""

    start: Float[np.ndarray, "event channel"]  # from any time that the event's channels share
    shape: Float[np.ndarray, "event channel level"]  # other crossings less the start, which no slip changes

    def take(self, events: np.ndarray | slice) -> Starts:
        return Starts(self.start[events], self.shape[events])

    def of_channels(self, channels: Bool[np.ndarray, " channel"]) -> Starts:
        return self if channels.all() else Starts(self.start[:, channels], self.shape[:, channels])

    def measured(self) -> tuple[Bool[np.ndarray, " channel"], Bool[np.ndarray, " event"]]:
        """The channels that are alive, and the events that have all their times. A repeated event counts once."""
        finite = np.isfinite(self.start) & np.isfinite(np.einsum("ecl->ec", self.shape))
        counts = finite.sum(axis=0)
        channels = 2 * counts > np.median(counts)
        events = finite[:, channels].all(axis=1) & channels.any()
        starts = self.start[:, channels]
        events[1:] &= (starts[1:] != starts[:-1]).any(axis=1)
        return channels, events

    def has_usual_shape(self) -> Bool[np.ndarray, " event"]:
        """Background events come from elsewhere on the crystal. Shapes may drift, so each block has its own centre."""
        count = len(self.shape)
        if not self.shape.size:
            return np.ones(count, bool)
        flat = self.shape.reshape(count, -1)
        blocks = max(count // _BLOCK, 1)
        sample = np.linspace(0, count - 1, blocks * _BLOCK_SAMPLE).astype(int)
        centres = np.sort(flat[sample].reshape(blocks, _BLOCK_SAMPLE, -1), axis=1)[:, _BLOCK_SAMPLE // 2]
        deviations = np.abs(flat - centres[np.arange(count) * blocks // count])
        sigma = MAD_TO_SIGMA * np.median(deviations[:: 1 + count // steps.MOST_PAIRS], axis=0) + FLOOR_US
        return deviations @ (1 / sigma) < _ODD_SHAPE * flat.shape[1]


class Series(NamedTuple):
    """Each channel's start less the first channel's, and the matrix that makes their noise 1."""

    values: Float[np.ndarray, "event other"]
    whitening: Float[np.ndarray, "other other"]

    def take(self, events: np.ndarray) -> Series:
        return Series(self.values[events], self.whitening)


class _Regression(NamedTuple):
    terms: Terms
    weights: Float[np.ndarray, "term other"]
    whitening: Float[np.ndarray, "other other"]  # of what it leaves

    @property
    def precision(self) -> Float[np.ndarray, " channel"]:
        """With which one event gives each channel's delay."""
        return np.linalg.norm(differences(len(self.whitening) + 1) @ self.whitening, axis=1)


def differences(channels: int) -> Float[np.ndarray, "channel other"]:
    """The matrix that takes the first channel from each of the others."""
    return np.vstack([-np.ones(channels - 1), np.eye(channels - 1)])


def as_measured(start: Float[np.ndarray, "event channel"]) -> Series:
    values = start @ differences(start.shape[1])
    return Series(values, steps.fit_whitening(steps.scatter(values), FLOOR_US))


def residuals(run: Starts) -> Series:
    """From a forward model of the run's own: the starts as a function of the shapes, which tell an event's place.

    It is fitted to the differences between neighbouring events, so slips and drifts have no part in it. In a source
    run it halves the scatter. Where events fall anywhere, it takes out the position.
    """
    plain = as_measured(run.start)
    first = steps.pairs(len(plain.values))
    noise = steps.scatter(plain.values)
    core = steps.in_core(noise @ plain.whitening)
    most_terms = core.sum() // _PAIRS_A_TERM
    shape = run.shape[:, :, : most_terms // run.shape.shape[1]]
    if not shape.size:
        return plain
    shape = shape.reshape(len(shape), -1)

    def fitted(terms: Terms) -> _Regression:
        design = (terms(shape[first + 1]) - terms(shape[first])).astype(float) / np.sqrt(2)
        weights = np.linalg.lstsq(design[core], noise[core], rcond=None)[0]
        not_fitted_away = 1 - len(weights) / core.sum()
        whitening = steps.fit_whitening(noise - design @ weights, FLOOR_US)
        return _Regression(terms, weights, whitening * np.sqrt(not_fitted_away))

    best = fitted(lambda some: some)
    if _COORDINATES <= shape.shape[1] <= most_terms - len(_PRODUCTS):
        curved = fitted(_with_curves(shape[first]))
        best = curved if (curved.precision > _CURVES_GAIN * best.precision).any() else best
    terms = best.terms(shape)
    return Series(plain.values - terms @ best.weights.astype(terms.dtype), best.whitening)


def _with_curves(sample: Float[np.ndarray, "event shape"]) -> Terms:
    centre = sample.mean(axis=0)
    scale = sample.std(axis=0) + FLOOR_US
    variances, axes = np.linalg.eigh(np.cov((sample - centre) / scale, rowvar=False))
    leading = (axes / np.sqrt(np.abs(variances) + FLOOR_US))[:, -_COORDINATES:] / scale[:, None]

    def terms(shape: np.ndarray) -> np.ndarray:
        place = np.clip((shape - centre) @ leading, -_FARTHEST_SIGMAS, _FARTHEST_SIGMAS)
        return np.column_stack([shape, *(place[:, factors].prod(axis=1) for factors in _PRODUCTS)])

    return terms
