"""The arrays that a model learns from, and their many splits."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from cdms_jax.models.moments import Moments, moments_of


def events_by_run(runs: Int[np.ndarray, " event"]) -> list[Int[np.ndarray, " _"]]:
    """The numbers of each run's events, in rising order."""
    return np.split(np.argsort(runs, kind="stable"), np.cumsum(np.bincount(runs))[:-1])


class Amplitudes(NamedTuple):
    """What is known of the multi-template amplitudes among the features."""

    columns: Int[np.ndarray, "channel template"]  # their places in `x`
    noise: Float[np.ndarray, "amplitude amplitude"]  # their covariance, a channel at a time
    delay_generator: Float[np.ndarray, "channel template template"]  # their change for each second of delay
    energy_kev: Float[np.ndarray, " event"]  # NaN where it is not known


@dataclass(frozen=True, eq=False)
class TrainingData:
    """One table and many splits of it. A split hides some positions, and its seed divides the events of the rest
    into training and validation. The events of a hidden position have no effect on its fit.
    """

    x: Float[np.ndarray, "event feature"]
    y: Float[np.ndarray, "event target"]
    names: tuple[str, ...]
    runs: Int[np.ndarray, " event"]  # the number of each event's source position
    hidden: Bool[np.ndarray, "split position"]
    seeds: Int[np.ndarray, " split"]
    validation_share: float
    amplitudes: Amplitudes | None = None  # for a model that reads waveforms. Other features may then be NaN

    def seen_events(self, split: int) -> Int[np.ndarray, " chosen"]:
        """The split's training and validation events together."""
        return np.flatnonzero(~self.hidden[split][self.runs])

    def train_events(self, split: int) -> Int[np.ndarray, " chosen"]:
        return np.flatnonzero(~self.hidden[split][self.runs] & ~self.validation_mask(self.seeds[split]))

    def validation_events(self, split: int) -> Int[np.ndarray, " chosen"]:
        return np.flatnonzero(~self.hidden[split][self.runs] & self.validation_mask(self.seeds[split]))

    def validation_mask(self, seed: int) -> Bool[np.ndarray, " event"]:
        """The same share of every position, chosen by the seed and that position's number of events alone."""
        if seed not in self._masks:
            sizes = np.bincount(self.runs).tolist()
            choices = {size: self._chosen(seed, size) for size in set(sizes)}
            starts = np.cumsum(sizes) - sizes
            places = np.concatenate([start + choices[size] for start, size in zip(starts, sizes, strict=True)])
            mask = np.zeros(len(self.runs), bool)
            mask[self._by_position[places]] = True
            self._masks[seed] = np.packbits(mask)
        return np.unpackbits(self._masks[seed], count=len(self.runs)).view(bool)

    @functools.cached_property
    def validation_counts(self) -> Int[np.ndarray, " split"]:
        return ~self.hidden @ self._validation_size(np.bincount(self.runs))

    @functools.cached_property
    def train_counts(self) -> Int[np.ndarray, " split"]:
        return ~self.hidden @ np.bincount(self.runs) - self.validation_counts

    @functools.cached_property
    def moments(self) -> Moments:
        """Each split's means and covariances, over its training events."""
        return moments_of(self)

    @functools.cached_property
    def _masks(self) -> dict[int, np.ndarray]:
        return {}

    @functools.cached_property
    def _by_position(self) -> np.ndarray:
        return np.argsort(self.runs, kind="stable")

    def _chosen(self, seed: int, size: int) -> np.ndarray:
        count = int(self._validation_size(np.array(size)))
        return np.random.default_rng([seed, size]).choice(size, count, replace=False, shuffle=False)

    def _validation_size(self, events: np.ndarray) -> np.ndarray:
        """At least one event is for training and, if there is another, one for validation."""
        return np.minimum(np.maximum(np.round(self.validation_share * events), 1), np.maximum(events - 1, 0)).astype(
            int
        )
