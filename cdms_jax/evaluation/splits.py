"""Which positions each fit may see, and its random split into training and validation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cdms_jax.errors import listed, require
from cdms_jax.evaluation.dataset import Dataset
from cdms_jax.io.published import HELD_OUT_MM
from cdms_jax.models.data import TrainingData
from cdms_jax.settings import require_choice, require_positive
from cdms_jax.table.positions import TOLERANCE_MM

Hidden = frozenset[int]  # positions, by number
_FEWEST_EVENTS = 10
_WIDEST_JITTER_MM = 0.25


@dataclass(frozen=True)
class Split:
    kind: str = "held_out"
    # To hold out. None: the paper's three where the table has them, or else a quarter, spread over the scan.
    positions_mm: tuple[float | tuple[float, ...], ...] | None = None
    validation_share: float = 0.2
    # The training positions are left out in turn, in at most so many folds, to size the error bars and to
    # rank sweeps. With 0 the error bars come from validation events, and are too small.
    inner_folds: int = 13

    def __post_init__(self) -> None:
        require_choice(self.kind, "split", ("held_out", "leave_one_out"))
        require(
            0 < self.validation_share < 1,
            f"split.validation_share must lie between 0 and 1, not {self.validation_share}.",
        )
        require_positive(self, "split.", "inner_folds", or_zero=True)
        require(self.inner_folds != 1, "split.inner_folds must be 0, or at least 2.")
        require(
            self.kind == "held_out" or self.positions_mm is None,
            "split.positions_mm has no use with split=leave_one_out.",
        )


class Job(NamedTuple):
    hidden: Hidden
    seed: int


def outer_folds(dataset: Dataset, split: Split) -> list[Hidden]:
    count = len(dataset.positions)
    if split.positions_mm is not None:
        found = [_matching(dataset, one) for one in split.positions_mm]
        absent = [one for one, numbers in zip(split.positions_mm, found, strict=True) if not numbers]
        require(
            not absent,
            f"has no events at the held-out position {listed(absent)} mm. "
            f"It has {listed(map(label, dataset.positions), 16)}.",
        )
        hidden = frozenset().union(*found)
        require(count - len(hidden) >= 2, "split.positions_mm must leave at least two positions to train on.")
        return [hidden]
    require(
        count >= 3,
        "has two source positions, and holding one out needs three. To hold none out, set 'split.positions_mm=[]'.",
    )
    if split.kind == "leave_one_out":
        return [frozenset({number}) for number in range(count)]
    papers = [_matching(dataset, one) for one in HELD_OUT_MM] if dataset.targets == ("y",) else []
    if papers and all(papers) and count >= 5 and _are_exact(dataset):
        return [frozenset().union(*papers)]
    wanted = max(1, count // 4)
    return [frozenset(round((count - 1) * (index + 1) / (wanted + 1)) for index in range(wanted))]


def inner_folds(dataset: Dataset, hidden: Hidden, split: Split) -> list[Hidden]:
    seen = [number for number in range(len(dataset.positions)) if number not in hidden]
    folds = min(split.inner_folds, len(seen))
    if not folds or len(seen) - len(seen[::folds]) < 2:
        return []
    return [frozenset(seen[start::folds]) for start in range(folds)]


def at(dataset: Dataset, hidden: Hidden) -> np.ndarray:
    """The events at these positions."""
    return np.isin(np.arange(len(dataset.positions)), list(hidden))[dataset.runs]


def events_at(dataset: Dataset, positions: Hidden, step: int = 1) -> np.ndarray:
    """The numbers of the events at these positions, or of every so many of them."""
    return np.concatenate([np.empty(0, int), *(dataset.events[number][::step] for number in sorted(positions))])


def training_data(dataset: Dataset, jobs: Sequence[Job], split: Split) -> TrainingData:
    hidden = np.zeros((len(jobs), len(dataset.positions)), bool)
    for row, job in enumerate(jobs):
        hidden[row, list(job.hidden)] = True
    fewest = (~hidden @ np.bincount(dataset.runs)).min()
    require(
        fewest >= _FEWEST_EVENTS, f"leaves {fewest} events to learn from, and at least {_FEWEST_EVENTS} are needed."
    )
    seeds = np.array([job.seed for job in jobs])
    return TrainingData(
        dataset.x, dataset.y, dataset.names, dataset.runs, hidden, seeds, split.validation_share, dataset.amplitudes
    )


def label(position: np.ndarray) -> str:
    text = ", ".join(f"{value:g}" for value in position)
    return text if len(position) == 1 else f"[{text}]"


def _are_exact(dataset: Dataset) -> bool:
    """Whether the positions are points, and not cells of a continuous range."""
    return bool(np.median([dataset.y[events].std(axis=0).max() for events in dataset.events]) < _WIDEST_JITTER_MM)


def _matching(dataset: Dataset, position: float | tuple[float, ...]) -> Hidden:
    require(
        np.size(position) == len(dataset.targets),
        f"Each of split.positions_mm must give {listed(dataset.targets)}, unlike {position}.",
    )
    # Where labels jitter, the position asked for lies among a run's labels, and not at their mean.
    distances = np.abs(dataset.positions - np.ravel(position))
    nearest = int(distances.max(axis=1).argmin())
    jitter = dataset.y[dataset.events[nearest]].std(axis=0)
    return frozenset({nearest} if (distances[nearest] <= TOLERANCE_MM + 2 * jitter).all() else ())
