"""Each run's mean and scatter, which all splits share, and what one split sees of them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from cdms_jax.models.data import events_by_run
from cdms_jax.runtime import matmul

_MOST_EVENTS = 2048  # of a run: errors come from the runs' offsets, so more gain nothing
FEWEST_EVENTS_TO_JUDGE = 10
# An event that is this many widths (10 to 90 %) off its run in most features did not come from the source.
# One that is off in a few stays, and teaches the fit not to lean on those.
_STRANGER = 1.5
WILD = 1000  # widths off in any one feature: a corrupt value, which would swamp all the sums
SPREAD_QUANTILES = (0.1, 0.5, 0.9)
_ROUNDING = 1e-12  # a deviation this small beside its mean is that of a constant


class RunSums(NamedTuple):
    """Over the columns [features, targets]."""

    events: Float[np.ndarray | Array, " run"]
    mean: Float[np.ndarray | Array, "run column"]
    scatter: Float[np.ndarray | Array, "run column column"]  # the sum of squares about the mean


class Seen(NamedTuple):
    """One split's runs, in its leading slots. The columns are [features, targets]."""

    events: Float[Array, " slot"]  # zero in an empty slot
    mean: Float[Array, "slot column"]
    within: Float[Array, "column column"]  # the pooled covariance within runs

    @property
    def present(self) -> Float[Array, " slot"]:
        return (self.events > 0).astype(float)

    def mapped(self, basis: Float[Array, "feature new"]) -> Seen:
        """With `features @ basis` in place of the features."""
        whole = jax.scipy.linalg.block_diag(basis, jnp.eye(len(self.within) - len(basis)))
        return Seen(self.events, matmul(self.mean, whole), matmul(whole.T, matmul(self.within, whole)))

    def deviation(self) -> Float[Array, " column"]:
        """Over all events. It is infinite for a constant column, which then standardises to zero."""
        share = self.events / self.events.sum()
        centre = matmul(share, self.mean)
        deviation = jnp.sqrt(matmul(share, (self.mean - centre[None]) ** 2) + jnp.abs(jnp.diag(self.within)))
        return jnp.where(deviation > _ROUNDING * jnp.abs(centre), deviation, jnp.inf)


def events_of_runs(runs: Int[np.ndarray, " event"], usable: Bool[np.ndarray, " event"]) -> list[np.ndarray]:
    """An even sample of each run's usable events."""
    chosen = (group[usable[group]] for group in events_by_run(runs))
    return [events[:: 1 + len(events) // _MOST_EVENTS] for events in chosen]


def run_sums(x: list[Float[np.ndarray, "_ feature"]], y: list[Float[np.ndarray, "_ target"]]) -> RunSums:
    """From each run's events. No run has any effect on another's sums."""
    columns = x[0].shape[1] + y[0].shape[1]
    sums = RunSums(np.zeros(len(x)), np.zeros((len(x), columns)), np.zeros((len(x), columns, columns)))
    for run in np.flatnonzero([len(events) for events in x]):
        values = np.hstack([x[run], y[run]])[_from_the_source(x[run])]
        sums.events[run] = len(values)
        sums.mean[run] = values[0] + (values - values[0]).mean(axis=0)
        deviations = values - sums.mean[run]
        sums.scatter[run] = deviations.T @ deviations
    return sums


def slots_of(hidden: Bool[np.ndarray, "split run"]) -> Int[np.ndarray, "split slot"]:
    """The runs that each split sees, then −1. So not even the rounding depends on where the hidden ones lie."""
    order = np.argsort(hidden, axis=1, kind="stable")
    return np.where(np.take_along_axis(hidden, order, axis=1), -1, order)


def seen_in(sums: RunSums, slots: Int[Array, " slot"]) -> Seen:
    filled = slots >= 0
    count = jnp.where(filled, sums.events[slots], 0)
    mean = jnp.where(filled[:, None], sums.mean[slots], 0)
    scatter = jax.lax.fori_loop(
        0, filled.sum(), lambda slot, total: total + sums.scatter[slots[slot]], jnp.zeros(sums.scatter.shape[1:])
    )
    return Seen(count, mean, scatter / jnp.maximum(count.sum() - (count > 0).sum(), 1))


def _from_the_source(x: Float[np.ndarray, "event feature"]) -> Bool[np.ndarray, " event"]:
    if len(x) < FEWEST_EVENTS_TO_JUDGE:
        return np.ones(len(x), bool)
    low, middle, high = np.quantile(x, SPREAD_QUANTILES, axis=0)
    deviations = np.abs(x - middle) / np.where(high > low, high - low, np.inf)
    return (np.median(deviations, axis=1) <= _STRANGER) & (deviations.max(axis=1) <= WILD)
