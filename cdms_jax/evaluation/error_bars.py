"""Error bars sized on positions that a fit did not see."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from cdms_jax import runtime
from cdms_jax.evaluation import splits
from cdms_jax.evaluation.dataset import Dataset
from cdms_jax.evaluation.plan import Plan
from cdms_jax.evaluation.scoring import Scorer, Task, require_placed
from cdms_jax.evaluation.splits import Hidden
from cdms_jax.models.data import TrainingData

WITHIN_ONE_AND_TWO_SIGMA = (0.6827, 0.9545)
# The positions' offsets limit what inner errors can tell, so more events than these add nothing.
_EVENTS_IN_ALL = 2**18
_FEWEST_EVENTS_A_FOLD = 2000
_POSITIONS_FOR_HALF_THE_SAY = 2  # so few tell an error's size no better than a model's own spread does


class Checks(NamedTuple):
    """Events that a fold could see, each predicted by a fit that did not train on it."""

    events: Int[np.ndarray, " event"]
    fits: Int[np.ndarray, " event"]  # that fit's place among the splits
    errors: Float[np.ndarray, "event target"]
    spreads: Float[np.ndarray, "event target"]
    left_out: bool  # if not, they are validation events, which share their positions with training
    sizing: Bool[np.ndarray, " event"]  # those that size the error bars
    say: float  # from 0 to 1: how far they overrule the model's own spread

    @property
    def sigma_scale(self) -> Float[np.ndarray, " target"]:
        """The factor on a model's spread."""
        return width_of((self.errors / self.spreads)[self.sizing]) ** self.say


def width_of(pulls: Float[np.ndarray, "event *target"]) -> Any:
    """For each target, the σ that best gives 68.3 % within one σ and 95.4 % within two."""
    one, two = np.quantile(np.nan_to_num(np.abs(pulls), nan=1e30, posinf=1e30), WITHIN_ONE_AND_TWO_SIGMA, axis=0)
    return np.sqrt(one * two / 2)


def bias_by_position(dataset: Dataset, checks: list[Checks]) -> Float[np.ndarray, "position target"]:
    """The mean error at each position while it was left out, or NaN."""
    sums = np.zeros(dataset.positions.shape)
    counts = np.zeros(len(sums))
    for one in (one for one in checks if one.left_out):
        runs = dataset.runs[one.events]
        sums += np.column_stack([np.bincount(runs, errors, len(sums)) for errors in one.errors.T])
        counts += np.bincount(runs, minlength=len(sums))
    return sums / np.where(counts > 0, counts, np.nan)[:, None]


def inner_checks(
    dataset: Dataset, data: TrainingData, plan: Plan, scorer: Scorer, diverged: np.ndarray, seed: int
) -> dict[Hidden, Checks]:
    """For each fold. Without inner fits that converged, this seed's validation events stand in."""
    most = max(_FEWEST_EVENTS_A_FOLD, _EVENTS_IN_ALL // len(plan.inner))
    inner = {hidden: _inner_tasks(dataset, plan, hidden, diverged, most) for hidden in plan.inner}
    tasks = {hidden: some or [_validation_task(data, plan, hidden, seed)] for hidden, some in inner.items()}
    scores = iter(scorer([task for some in tasks.values() for task in some], np.zeros((len(data.x), 1), bool)))
    checks = {}
    for hidden, some in tasks.items():
        score = runtime.concatenated([next(scores) for _ in some])
        placed = score.placed
        require_placed(placed)
        events = np.concatenate([task.events for task in some])[placed]
        spreads = np.asarray(score.estimate.spread)[placed]
        is_own = bool(np.ptp(spreads) > 0)
        sizing = _inside(dataset, events) if is_own else np.ones(len(events), bool)
        positions = len(np.unique(dataset.runs[events[sizing]]))
        checks[hidden] = Checks(
            events=events,
            fits=np.concatenate([task.fits.repeat(len(task.events)) for task in some])[placed],
            errors=np.asarray(score.estimate.position)[placed] - dataset.y[events],
            spreads=spreads,
            left_out=bool(inner[hidden]),
            sizing=sizing,
            say=positions / (positions + _POSITIONS_FOR_HALF_THE_SAY) if is_own and inner[hidden] else 1.0,
        )
    return checks


def _inside(dataset: Dataset, events: np.ndarray) -> Bool[np.ndarray, " event"]:
    """Leaving out the end of a line makes a fit extrapolate. Among few positions, that would swell the error bars
    all along the scan. A model with spreads of its own widens them beyond the scan, and so does without the ends.
    """
    places = dataset.positions[dataset.runs[events], 0]
    inside = (places > places.min()) & (places < places.max())
    return inside if len(dataset.targets) == 1 and inside.any() else np.ones_like(inside)


def _inner_tasks(dataset: Dataset, plan: Plan, hidden: Hidden, diverged: np.ndarray, most: int) -> list[Task]:
    seen = len(dataset.x) - len(splits.events_at(dataset, hidden))
    return [
        Task(np.array([fit]), splits.events_at(dataset, more, step=-(-seen // most)))
        for more in plan.inner[hidden]
        if not diverged[fit := plan.inner_fit(hidden, more)]
    ]


def _validation_task(data: TrainingData, plan: Plan, hidden: Hidden, seed: int) -> Task:
    fits = plan.fits(hidden, [seed])
    return Task(fits, data.validation_events(fits[0]))
