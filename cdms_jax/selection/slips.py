"""The clock slips of one run. A slip moves all times of a channel at once, and leaves the pulses' shapes alone.

Times are in µs here, and events in the order in which they were taken.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from cdms_jax.selection import steps
from cdms_jax.selection.starts import Series, Starts, as_measured, differences, residuals
from cdms_jax.selection.steps import FEWEST_EVENTS

_MOST_SEARCHES = 4
_PIECES_A_SIDE = 3  # between other changes, over which a step must still stand out

_STEP_CHI2 = 24.0  # on top of the χ² that trying every event and channel gives by chance
_CHANNEL_CHI2 = 20.0  # for each further channel that is said to slip
# Real runs wander by less than these, which is no slip and costs less than the beam's width.
_SMALLEST_US = 0.6
_SMALLEST_SIGMAS = 0.5  # of one event's noise
_SHAPE_CHI2 = 12.0  # for a change of shape, at a place that is given
_SAME_PLACE_SHARE = 0.5  # of the χ² that a shape's change has at its best place
_SHAPE_SHARE = 0.25  # of the step, by which a shape must change to be its cause


class _Change(NamedTuple):
    is_sudden: bool
    slip: Float[np.ndarray, " channel"]  # all zero if the change is no slip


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
    usual = np.flatnonzero(run.has_usual_shape())
    if len(usual) < 2 * FEWEST_EVENTS:
        return
    source = run.take(usual)
    series = residuals(source)
    threshold = _STEP_CHI2 + 2 * np.log(count * channels)
    whitened = series.values @ series.whitening
    edges = [0, *steps.propose_steps(whitened, threshold), len(usual)]
    if len(edges) == 2:
        return
    core = steps.in_core_of_piece(whitened, edges)

    @functools.cache
    def judged(index: int, first: int, last: int) -> _Change:
        """One edge, from the events between two others."""
        events, place = steps.window_round(edges[index], edges[first], edges[last], core)
        return _change_at(place, source.take(events), series.take(events), threshold)

    sudden = [index for index in range(1, len(edges) - 1) if judged(index, index - 1, index + 1).is_sudden]
    for previous, index, following in zip([0, *sudden], sudden, [*sudden[1:], len(edges) - 1], strict=False):
        near = judged(index, index - 1, index + 1)
        # A drift is cut into short pieces, and shows for what it is only across several.
        wide = judged(index, max(previous, index - _PIECES_A_SIDE), min(following, index + _PIECES_A_SIDE))
        if (delay := np.where(near.slip != 0, wide.slip, 0)).any():
            # Events of unusual shape between the two sides go to the nearer.
            yield int(usual[edges[index] - 1] + usual[edges[index]]) // 2 + 1, delay


def _fewest_delays(
    observed: Float[np.ndarray, " other"], response: Float[np.ndarray, "other channel"]
) -> Float[np.ndarray, " channel"]:
    """The delays of as few channels as explain `observed`, whose errors are 1. Each must gain enough χ².

    Only differences between channels show, so each in turn is taken to have stood still.
    """
    channels = response.shape[1]
    alone = observed @ response / (response**2).sum(axis=0)
    gains = np.append(alone * (observed @ response) - _CHANNEL_CHI2, 0)
    # Of two channels that explain as much, the first is the reference, and is taken to have stood still.
    chosen = np.flatnonzero(np.isclose(gains, gains.max()))[-1]
    best = np.where(np.arange(channels) == chosen, alone, 0)
    least = observed @ observed - gains[chosen]
    for still in range(channels):
        if least < 2 * _CHANNEL_CHI2:  # no two channels could do better
            break
        moving = [channel for channel in range(channels) if channel != still]
        while moving:
            covariance = np.linalg.inv(response[:, moving].T @ response[:, moving])
            delays = covariance @ response[:, moving].T @ observed
            cost = ((observed - response[:, moving] @ delays) ** 2).sum() + _CHANNEL_CHI2 * len(moving)
            if cost < least and not np.isclose(cost, least):
                least = cost
                best = np.bincount(moving, delays, channels)
            moving.pop((delays**2 / np.diag(covariance)).argmin())
    return best


def _change_at(place: np.ndarray, window: Starts, series: Series, threshold: float) -> _Change:
    """What happens where `place` turns positive."""
    delay = _delays(place, series, threshold)
    if delay.any() and window.shape.size:
        return _Change(is_sudden=True, slip=_unless_reshaped(delay, place, window, series, threshold))
    return _Change(is_sudden=bool(delay.any()), slip=delay)


def _unless_reshaped(
    delay: np.ndarray, place: np.ndarray, window: Starts, series: Series, threshold: float
) -> Float[np.ndarray, " channel"]:
    """The part of a step in the starts that no change of shape can have caused."""
    size = np.abs(delay).max()
    reshaped = _changes(window.shape.reshape(len(place), -1), place, size).reshape(window.shape.shape[1:]).any(axis=1)
    from_shapes = window.start @ differences(len(delay)) - series.values
    if not reshaped.any() and not _changes(from_shapes, place, size).any():
        return delay
    # The shapes no longer say where the pulses start. If several changed, the source may have moved.
    delay = np.zeros(len(delay))
    if reshaped.sum() <= 1 < (~reshaped).sum():
        delay[~reshaped] = _delays(place, as_measured(window.start[:, ~reshaped]), threshold)
    return delay if np.count_nonzero(delay) == 1 else np.zeros(len(delay))


def _delays(place: np.ndarray, series: Series, threshold: float) -> Float[np.ndarray, " channel"]:
    """The delays that explain a step, if it is sudden and beyond doubt."""
    whitened = series.values @ series.whitening
    response = (differences(whitened.shape[1] + 1) @ series.whitening).T
    nothing = np.zeros(response.shape[1])
    if not steps.has_both_sides(place):
        return nothing
    step = steps.fit_step(whitened, place)
    if np.linalg.norm(step.size) < _SMALLEST_SIGMAS:
        return nothing
    error = np.maximum(step.error, np.sqrt(1 / len(place)))
    delay = _fewest_delays(step.size / error, response / error[:, None])
    delay[np.abs(delay) < _SMALLEST_US] = 0
    direction = response @ delay
    if np.linalg.norm(direction) < _SMALLEST_SIGMAS:
        return nothing
    evidence = steps.fit_step(whitened @ direction[:, None], place).evidence[0]
    return delay if evidence > threshold else nothing


def _changes(values: np.ndarray, place: np.ndarray, size: float) -> Bool[np.ndarray, " column"]:
    """The columns that step, at this place, by enough to account for a step of this size in the starts."""
    values = values.astype(float)
    step = steps.fit_step(values, place)
    is_here = steps.share_of_best_split(values, int((place < 0).sum())) > _SAME_PLACE_SHARE
    return (step.size**2 > _SHAPE_CHI2 * step.error**2) & (np.abs(step.size) > _SHAPE_SHARE * size) & is_here
