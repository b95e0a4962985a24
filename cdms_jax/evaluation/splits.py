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
    if papers and all(papers) and count >= 5:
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


def training_data(dataset: Dataset, jobs: Sequence[Job], split: Split) -> TrainingData:
    """A job's split depends on its seed and on the events that it may see, and on nothing else."""
    train, validation = (np.zeros((len(jobs), len(dataset.x)), bool) for _ in range(2))
    pools = {hidden: ~at(dataset, hidden) for hidden in {job.hidden for job in jobs}}
    for row, (hidden, seed) in enumerate(jobs):
        pool = np.flatnonzero(pools[hidden])
        require(
            len(pool) >= _FEWEST_EVENTS,
            f"leaves {len(pool)} events to learn from, and at least {_FEWEST_EVENTS} are needed.",
        )
        count = int(np.clip(round(split.validation_share * len(pool)), 1, len(pool) - 2))
        validation[row, pool[np.random.default_rng(seed).choice(len(pool), count, replace=False, shuffle=False)]] = True
        train[row] = pools[hidden] & ~validation[row]
    return TrainingData(
        dataset.x, dataset.y, dataset.names, dataset.runs, train, validation, np.array([job.seed for job in jobs])
    )


def label(position: np.ndarray) -> str:
    text = ", ".join(f"{value:g}" for value in position)
    return text if len(position) == 1 else f"[{text}]"


def _matching(dataset: Dataset, position: float | tuple[float, ...]) -> Hidden:
    require(
        np.size(position) == len(dataset.targets),
        f"Each of split.positions_mm must give {listed(dataset.targets)}, unlike {position}.",
    )
    return frozenset(
        np.flatnonzero(np.abs(dataset.positions - np.ravel(position)).max(axis=1) <= TOLERANCE_MM).tolist()
    )
