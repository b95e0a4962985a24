"""The clock slips of one run. A slip moves all times of a channel at once, and leaves the pulses' shapes alone.

Times are in µs here, and events in the order in which they were taken.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from cdms_jax.selection import steps
from cdms_jax.selection.steps import FEWEST_EVENTS, MAD_TO_SIGMA

FLOOR_US = 0.01  # no time is known better, however regular a table looks
_PAIRS_A_SHAPE = 5  # with fewer, a regression on the shapes would fit the noise
_BLOCK = 60  # events that share a usual shape
_BLOCK_SAMPLE = 15  # how many of them give it
_ODD_SHAPE = 3.0  # the mean of the shapes' |deviations| in σ, beyond which an event is not the source's
_MOST_SEARCHES = 4
_PIECES_A_SIDE = 3
_WIDEST_SIDE = 2000  # more events than these add nothing to a step's size but drift

_STEP_CHI2 = 14.0  # on top of the χ² that trying every event and channel gives by chance
_CHANNEL_CHI2 = 20.0  # for each further channel that is said to slip
# Real runs wander by less than these, which is no slip and costs less than the beam's width.
SMALLEST_US = 0.6
_SMALLEST_SIGMAS = 0.5  # of one event's noise
_SHAPE_CHI2 = 10.0
_SAME_PLACE_SHARE = 0.5  # of the χ² that a shape's change has at its best place
_SHAPE_SHARE = 0.25  # of the step, by which a shape must change to be its cause


class Starts(NamedTuple):
    """What alignment reads of each event."""

    start: Float[np.ndarray, "event channel"]  # from any time that the event's channels share
    shape: Float[np.ndarray, "event channel level"]  # other crossings less the start, which no slip changes

    def take(self, events: np.ndarray | slice) -> "Starts":
        return Starts(self.start[events], self.shape[events])

    def of_channels(self, channels: Bool[np.ndarray, " channel"]) -> "Starts":
        return self if channels.all() else Starts(self.start[:, channels], self.shape[:, channels])


class _Series(NamedTuple):
    """Each channel's start less the first channel's."""

    values: Float[np.ndarray, "event other"]
    whitening: Float[np.ndarray, "other other"]

    def take(self, events: np.ndarray) -> "_Series":
        return _Series(self.values[events], self.whitening)


def find_delays(run: Starts) -> Float[np.ndarray, "event channel"]:
    """How late each channel's clock is against the run's beginning. Every value must be finite.

    The search goes on until it finds nothing, so a run that has been aligned stays as it is.
    """
    delays = np.zeros(run.start.shape)
    for _ in range(_MOST_SEARCHES):
        jumps = np.zeros(run.start.shape)
        for event, delay in _find_steps(Starts(run.start - delays, run.shape)):
            jumps[event] = delay
        if not jumps.any():
            break
        delays += np.cumsum(jumps, axis=0)
    return delays


def _find_steps(run: Starts) -> Iterator[tuple[int, Float[np.ndarray, " channel"]]]:
    """The first event after each slip, and its size."""
    count, channels = run.start.shape
    if channels < 2 or count < 2 * FEWEST_EVENTS:
        return
    usual = np.flatnonzero(_has_usual_shape(run.shape))
    if len(usual) < 2 * FEWEST_EVENTS:
        return
    source = run.take(usual)
    series = _steadied(source)
    threshold = _STEP_CHI2 + 2 * np.log(count * channels)
    whitened = series.values @ series.whitening
    edges = np.array([0, *steps.propose_steps(whitened, threshold + channels - 1), len(usual)])
    core = np.concatenate(
        [steps.in_core(piece - np.median(piece, axis=0)) for piece in np.split(whitened, edges[1:-1])]
    )

    def delay_at(index: int, first: int, last: int) -> np.ndarray:
        """At one edge, judged from the events between two others."""
        events = np.arange(
            max(edges[first], edges[index] - _WIDEST_SIDE), min(edges[last], edges[index] + _WIDEST_SIDE)
        )
        events = events[core[events]]
        return _slip_at(events - edges[index] + 0.5, source.take(events), series.take(events), threshold)

    near = {index: delay_at(index, index - 1, index + 1) for index in range(1, len(edges) - 1)}
    sudden = [0, *(index for index, delay in near.items() if delay.any()), len(edges) - 1]
    for previous, index, following in zip(sudden, sudden[1:], sudden[2:], strict=False):
        # A drift is cut into short pieces, and shows for what it is only across several.
        delay = delay_at(index, max(previous, index - _PIECES_A_SIDE), min(following, index + _PIECES_A_SIDE))
        delay[near[index] == 0] = 0
        if delay.any():
            # Events of unusual shape between the two sides go to the nearer.
            yield (usual[edges[index] - 1] + usual[edges[index]]) // 2 + 1, delay


def fewest_delays(
    observed: Float[np.ndarray, " other"], response: Float[np.ndarray, "other channel"], penalty: float
) -> Float[np.ndarray, " channel"]:
    """The delays of as few channels as explain `observed`, whose errors are 1. Each must gain the χ² `penalty`.

    Only differences between channels show, so each in turn is taken to have stood still.
    """
    channels = response.shape[1]
    best = np.zeros(channels)
    least = observed @ observed
    for still in range(channels):
        moving = [channel for channel in range(channels) if channel != still]
        while moving:
            covariance = np.linalg.inv(response[:, moving].T @ response[:, moving])
            delays = covariance @ response[:, moving].T @ observed
            cost = ((observed - response[:, moving] @ delays) ** 2).sum() + penalty * len(moving)
            if cost < least and not np.isclose(cost, least):
                least = cost
                best = np.bincount(moving, delays, channels)
            moving.pop((delays**2 / np.diag(covariance)).argmin())
    return best


def differences(channels: int) -> Float[np.ndarray, "channel other"]:
    """The matrix that takes the first channel from each of the others."""
    return np.vstack([-np.ones(channels - 1), np.eye(channels - 1)])


def _has_usual_shape(shape: np.ndarray) -> Bool[np.ndarray, " event"]:
    """Background events come from elsewhere on the crystal. Shapes may drift, so each block has its own centre."""
    if not shape.size:
        return np.ones(len(shape), bool)
    flat = shape.reshape(len(shape), -1)
    blocks = max(len(flat) // _BLOCK, 1)
    sample = np.linspace(0, len(flat) - 1, blocks * _BLOCK_SAMPLE).astype(int)
    centres = np.sort(flat[sample].reshape(blocks, _BLOCK_SAMPLE, -1), axis=1)[:, _BLOCK_SAMPLE // 2]
    deviations = np.abs(flat - centres[np.arange(len(flat)) * blocks // len(flat)])
    sigma = MAD_TO_SIGMA * np.median(deviations[:: 1 + len(flat) // steps.MOST_PAIRS], axis=0) + FLOOR_US
    return deviations @ (1 / sigma) < _ODD_SHAPE * flat.shape[1]


def _plain(start: np.ndarray) -> _Series:
    values = start @ differences(start.shape[1])
    return _Series(values, steps.fit_whitening(steps.scatter(values), FLOOR_US))


def _steadied(run: Starts) -> _Series:
    """Less the part of the scatter that the shapes give away, which is about half."""
    plain = _plain(run.start)
    core = steps.in_core(steps.scatter(plain.values) @ plain.whitening)
    levels = min(run.shape.shape[2], core.sum() // (_PAIRS_A_SHAPE * run.shape.shape[1]))
    if not levels:
        return plain
    shape = run.shape[:, :, :levels].reshape(len(plain.values), -1)
    weights = np.linalg.lstsq(steps.scatter(shape)[core], steps.scatter(plain.values)[core], rcond=None)[0]
    values = plain.values - shape @ weights.astype(shape.dtype)
    fitted_away = 1 - shape.shape[1] / core.sum()
    return _Series(values, steps.fit_whitening(steps.scatter(values), FLOOR_US) * np.sqrt(fitted_away))


def _slip_at(place: np.ndarray, window: Starts, series: _Series, threshold: float) -> Float[np.ndarray, " channel"]:
    """Each channel's delay where `place` turns positive; all zero if the change there is no slip."""
    delay = _delays(place, series, threshold)
    if not delay.any() or not window.shape.size:
        return delay
    size = np.abs(delay).max()
    reshaped = _changes(window.shape.reshape(len(place), -1), place, size).reshape(window.shape.shape[1:]).any(axis=1)
    from_shapes = window.start @ differences(len(delay)) - series.values
    if not reshaped.any() and not _changes(from_shapes, place, size).any():
        return delay
    # The shapes no longer say where the pulses start. If several changed, the source may have moved.
    delay = np.zeros(len(delay))
    if reshaped.sum() <= 1 < (~reshaped).sum():
        delay[~reshaped] = _delays(place, _plain(window.start[:, ~reshaped]), threshold)
    return delay if np.count_nonzero(delay) == 1 else np.zeros(len(delay))


def _delays(place: np.ndarray, series: _Series, threshold: float) -> Float[np.ndarray, " channel"]:
    """The delays that explain a step, if it is sudden and beyond doubt."""
    whitened = series.values @ series.whitening
    response = (differences(whitened.shape[1] + 1) @ series.whitening).T
    nothing = np.zeros(response.shape[1])
    if min((place < 0).sum(), (place > 0).sum()) <= FEWEST_EVENTS // 2:
        return nothing
    step = steps.fit_step(whitened, place)
    error = np.maximum(step.error, np.sqrt(1 / len(place)))
    delay = fewest_delays(step.size / error, response / error[:, None], _CHANNEL_CHI2)
    delay[np.abs(delay) < SMALLEST_US] = 0
    direction = response @ delay
    if np.linalg.norm(direction) < _SMALLEST_SIGMAS:
        return nothing
    evidence = steps.fit_step(whitened @ direction[:, None], place).evidence[0]
    return delay if evidence > threshold else nothing


def _changes(values: np.ndarray, place: np.ndarray, size: float) -> Bool[np.ndarray, " column"]:
    """The columns that step, at this place, by enough to account for a step of this size in the starts."""
    values = values.astype(float)
    step = steps.fit_step(values, place)
    is_here = steps.share_of_best_split(values, (place < 0).sum()) > _SAME_PLACE_SHARE
    return (step.evidence > _SHAPE_CHI2) & (np.abs(step.size) > _SHAPE_SHARE * size) & is_here
