"""Channels whose gain has changed since training, as a sample of one run's events shows.

A model that was trained with steady gains trusts the channels' heights, and would take such a change for a move.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from cdms_jax import features
from cdms_jax.inference.predictor import Predictor
from cdms_jax.inference.rows import is_placed
from cdms_jax.models.base import Estimate, GainEvidence

# In σ of the training runs' offsets: for events all over the scan, and for events at one place, where the model's
# own error does not average out.
_LIMITS = (3.5, 6.0)
_PLACE = 0.07  # of the scan's extent. Events this near each other are taken to share the model's error
_FURTHER_ROUNDS = 2  # a wrong gain misplaces the events, so each round begins from better positions


class GainChange(NamedTuple):
    gains: dict[str, float]  # of the channels that have changed, over those in training
    # Where several have changed, none is a reference, and their mean change cannot show. This is its likely size.
    scale_error: float = 0.0

    def summary(self) -> str:
        changes = ", ".join(f"{channel} by {gain - 1:+.0%}" for channel, gain in self.gains.items())
        return changes + f". That leaves the energy scale uncertain by {self.scale_error:.0%}" * bool(self.scale_error)


NO_CHANGE = GainChange({})


def gain_change(predictor: Predictor, x: Float[np.ndarray, "event feature"], estimate: Estimate) -> GainChange:
    """That of one channel if it explains the events, or else of all."""
    region = predictor.likeness.region
    if region is None:
        return NO_CHANGE
    position = np.asarray(estimate.position)
    inside = region.holds(position)  # beyond the scan, the model's error is much larger
    x = x[inside]
    position = position[inside]
    found = predictor.model.gain_evidence(predictor.params, x, position)
    if found is None or 2 * len(x) < is_placed(estimate).sum():
        return NO_CHANGE
    limit = np.interp(_closeness(position, _PLACE * region.extent), (0, 1), _LIMITS)
    if found.score @ _of_the_likeliest(found) < found.variance * limit**2:
        return NO_CHANGE

    found = _refined(predictor, x, found)
    live = found.information.diagonal() > 0
    of_one = _of_the_likeliest(found)
    of_all = _log_gains(found, live)
    freedom = max(int(live.sum()) - 2, 1)
    one_explains = found.score @ (of_all - of_one) < found.variance * (freedom + 3 * np.sqrt(2 * freedom))
    log_gains = of_one if one_explains else of_all
    names = np.array(predictor.names)[found.columns]
    gains = {features.channels_of(names[row])[0]: float(np.exp(log_gains[row])) for row in np.flatnonzero(log_gains)}
    return GainChange(gains, 0.0 if one_explains else float(of_all[live].std(ddof=1) / np.sqrt(live.sum())))


def _closeness(position: Float[np.ndarray, "event target"], reach_mm: float) -> float:
    """1 for events at one place, and 1/n for events at n places."""
    return float(np.exp(-0.5 * (((position[:, None] - position) / reach_mm) ** 2).sum(axis=2)).mean())


def _refined(predictor: Predictor, x: Float[np.ndarray, "event feature"], found: GainEvidence) -> GainEvidence:
    """The same evidence, gathered near the best gains, where it is linear."""
    every = np.ones(len(found.score), bool)
    for _ in range(_FURTHER_ROUNDS):
        log_gains = _log_gains(found, every)
        undone = x.copy()
        undone[:, found.columns] /= np.exp(log_gains)[:, None]
        estimate = predictor.estimate(undone)
        placed = is_placed(estimate)
        position = np.asarray(estimate.position)
        if left := predictor.model.gain_evidence(predictor.params, undone[placed], position[placed]):
            found = left._replace(score=left.score + left.information @ log_gains)
    return found


def _of_the_likeliest(found: GainEvidence) -> Float[np.ndarray, " channel"]:
    """The logarithms of the gains, if only one has changed."""
    trials = (_log_gains(found, free) for free in np.eye(len(found.score), dtype=bool))
    return max(trials, key=lambda log_gains: found.score @ log_gains)


def _log_gains(found: GainEvidence, free: Bool[np.ndarray, " channel"]) -> Float[np.ndarray, " channel"]:
    """With a prior of variance 1, which settles what the events cannot tell."""
    return np.linalg.solve(found.information * np.outer(free, free) + np.eye(len(free)), found.score * free)
