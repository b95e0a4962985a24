"""A split's training events, laid out run by run in the coordinates that the blend works in."""

from typing import Any, NamedTuple

import numpy as np

from cdms_jax import features
from cdms_jax.models.data import TrainingData

_MOST_EVENTS = 2**14  # errors come from the runs, so more events than this gain nothing
_EARLY = (*features.CROSSINGS[: features.CROSSINGS.index("r70") + 1], "start", "rise")


class Layout(NamedTuple):
    """What the features' names say. A name that is not ours stands for a channel of its own."""

    basis: Any  # (feature, feature): to times from the channel's own r20, whose offsets are independent
    same_channel: Any  # (feature, feature)
    views: Any  # (view, feature): all features, and the leading edge alone


class Runs(NamedTuple):
    x: Any  # (run, event, feature), padded with zeros
    y: Any  # (run, event, target)
    real: Any  # (run, event)


def layout_of(names: tuple[str, ...]) -> Layout:
    parsed = [features.parse(name) or (name, "") for name in names]
    basis = np.eye(len(names))
    for index, (channel, quantity) in enumerate(parsed):
        zero = features.column(channel, features.TIME_ZERO)
        if quantity in features.CROSSINGS and zero in names and zero != names[index]:
            basis[names.index(zero), index] = -1
    channels = np.array([channel for channel, _ in parsed])
    early = np.array([quantity in _EARLY for _, quantity in parsed])
    views = [np.ones(len(names)), early] if early.any() and not early.all() else [np.ones(len(names))]
    return Layout(basis, (channels[:, None] == channels).astype(float), np.array(views, float))


def run_shape(data: TrainingData) -> tuple[int, int]:
    """The runs, and the events a run, that hold any of the splits."""
    sizes = [np.bincount(data.runs[data.train_events(split)]) for split in range(len(data.seeds))]
    runs = max(int(np.count_nonzero(size)) for size in sizes)
    return runs, min(max(int(size.max()) for size in sizes), max(64, _MOST_EVENTS // runs))


def runs_of(data: TrainingData, split: int, shape: tuple[int, int]) -> Runs:
    events = data.train_events(split)
    labels = data.runs[events]
    runs = Runs(np.zeros((*shape, data.x.shape[1])), np.zeros((*shape, data.y.shape[1])), np.zeros(shape))
    for row, label in enumerate(np.unique(labels)):
        # Shuffled, so that any leading part of a run is a fair sample of it.
        chosen = np.random.default_rng(data.seeds[split]).permutation(events[labels == label])[: shape[1]]
        runs.x[row, : len(chosen)], runs.y[row, : len(chosen)], runs.real[row, : len(chosen)] = (
            data.x[chosen],
            data.y[chosen],
            1,
        )
    return runs
