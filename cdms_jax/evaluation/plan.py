"""All the fits that one training needs."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from cdms_jax.evaluation import splits
from cdms_jax.evaluation.dataset import Dataset
from cdms_jax.evaluation.settings import TrainSettings
from cdms_jax.evaluation.splits import Hidden, Job


@dataclass(frozen=True, eq=False)
class Plan:
    seeds: range
    folds: list[Hidden]  # the positions held out, in turn
    final: Hidden  # those that the kept model does not see
    inner: dict[Hidden, list[Hidden]]  # for each fold and for `final`, the further positions left out in turn
    rows: dict[Job, int]  # each fit's place among the splits
    uses_seed: bool

    def fits(self, hidden: Hidden, seeds: list[int]) -> Int[np.ndarray, " fit"]:
        """One for each seed, or one for all where the seed has no effect."""
        return np.array([self.rows[Job(hidden, seed)] for seed in (seeds if self.uses_seed else self.seeds[:1])])

    def inner_fit(self, hidden: Hidden, more: Hidden) -> int:
        return self.rows[Job(hidden | more, self.seeds[0])]


def plan_for(dataset: Dataset, settings: TrainSettings) -> Plan:
    seeds = range(settings.first_seed, settings.first_seed + settings.seeds)
    folds = splits.outer_folds(dataset, settings.split)
    final = frozenset() if settings.refit or settings.split.kind == "leave_one_out" else folds[0]
    inner = {hidden: splits.inner_folds(dataset, hidden, settings.split) for hidden in (*folds, final)}
    jobs = [Job(hidden, seed) for hidden in inner for seed in (seeds if settings.model.uses_seed else seeds[:1])]
    jobs += [Job(hidden | more, seeds[0]) for hidden, others in inner.items() for more in others]
    rows = {job: row for row, job in enumerate(dict.fromkeys(jobs))}
    return Plan(seeds, folds, final, inner, rows, settings.model.uses_seed)
