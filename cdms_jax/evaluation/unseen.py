"""A sample of events, each with a fit that did not see its position."""

from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Float, Int

from cdms_jax import runtime
from cdms_jax.evaluation.dataset import Dataset
from cdms_jax.evaluation.error_bars import Checks
from cdms_jax.evaluation.plan import Plan
from cdms_jax.evaluation.scoring import Scorer, Task
from cdms_jax.evaluation.splits import Hidden
from cdms_jax.models.base import Estimate

_EVENTS = 2500
_FEWEST_EVENTS_A_POSITION = 8


@dataclass(frozen=True, eq=False)
class Unseen:
    events: Int[np.ndarray, " event"]
    fits: Int[np.ndarray, " event"]
    sigma_scale: Float[np.ndarray, "event target"]
    scorer: Scorer

    def estimates(self, x: Float[np.ndarray, "level event feature"], y: Float[np.ndarray, "event target"]) -> Estimate:
        """For several versions of these events' features, with a leading level axis. The spread is σ."""
        levels = len(x)
        fits = np.tile(self.fits, levels)
        tasks = [Task(np.array([fit]), np.flatnonzero(fits == fit)) for fit in np.unique(fits)]
        scorer = self.scorer.on(x.reshape(len(fits), -1), np.tile(y, (levels, 1)))
        scores = scorer(tasks, np.zeros((len(fits), 1), bool))
        order = np.argsort(np.concatenate([task.events for task in tasks]))
        flat = runtime.take(runtime.concatenated(score.estimate for score in scores), order)
        estimate = jax.tree.map(lambda leaf: leaf.reshape(levels, -1, *leaf.shape[1:]), flat)
        return estimate.scaled(self.sigma_scale)


def unseen_events(
    dataset: Dataset, plan: Plan, checks: dict[Hidden, Checks], scorer: Scorer, seed: int
) -> Unseen | None:
    """A held-out position has its fold's fit. Any other has the inner fit that left it out, if there is one."""
    chosen: dict[int, tuple[int, Hidden]] = {}
    first = checks[plan.folds[0]]
    if first.left_out:
        pairs = zip(dataset.runs[first.events].tolist(), first.fits.tolist(), strict=True)
        chosen |= {position: (fit, plan.folds[0]) for position, fit in dict(pairs).items()}
    chosen |= {position: (plan.fits(fold, [seed])[0], fold) for fold in plan.folds for position in fold}
    if not chosen:
        return None
    most = max(_FEWEST_EVENTS_A_POSITION, _EVENTS // len(chosen))
    events = [(some := dataset.events[position])[:: -(-len(some) // most)] for position in chosen]
    counts = [len(some) for some in events]
    scales = {fold: checks[fold].sigma_scale for fold in plan.folds}
    return Unseen(
        events=np.concatenate(events),
        fits=np.repeat([fit for fit, _ in chosen.values()], counts),
        sigma_scale=np.repeat([scales[fold] for _, fold in chosen.values()], counts, axis=0),
        scorer=scorer,
    )
