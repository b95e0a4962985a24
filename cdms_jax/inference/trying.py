"""A training's trials: its unseen events at each energy, flagged as prediction would flag them."""

import numpy as np
import pandas as pd

from cdms_jax import runtime
from cdms_jax.evaluation.dataset import Dataset
from cdms_jax.evaluation.training import Outcome
from cdms_jax.evaluation.trials import WEAK_KEV, Trials, across_mm, weakened
from cdms_jax.inference.checks import Checks
from cdms_jax.inference.predictor import Predictor
from cdms_jax.models.data import Amplitudes
from cdms_jax.table.marks import Marks

_HIGHEST_SHARE = 0.75  # of the scan's own energy, for a weaker level


def trials_of(labels: pd.DataFrame, dataset: Dataset, outcome: Outcome, predictor: Predictor) -> Trials:
    across = across_mm(labels, dataset.targets)
    if outcome.unseen is None:
        nothing = np.empty((1, 0, len(dataset.targets)))
        return Trials(np.empty(0, int), nothing[0], across, np.full(1, np.nan), nothing, nothing)
    events = outcome.unseen.events
    measured_kev = None if outcome.estimate.energy is None else np.asarray(outcome.estimate.energy)[events]
    energies, x = _levels(dataset.x[events].astype(float), measured_kev, dataset.amplitudes)
    estimates = outcome.unseen.estimates(x, dataset.y[events])
    checks = Checks(predictor)
    position = np.array(estimates.position)
    for level, values in enumerate(x):
        marks = Marks.of(pd.DataFrame(index=events))
        checks.mark(values, runtime.take(estimates, level), marks)
        position[level, ~marks.clean] = np.nan
    return Trials(dataset.runs[events], dataset.y[events], across, energies, position, np.asarray(estimates.spread))


def _levels(
    x: np.ndarray, energy_kev: np.ndarray | None, amplitudes: Amplitudes | None
) -> tuple[np.ndarray, np.ndarray]:
    """The energies, and the events' features at each."""
    if amplitudes is None or energy_kev is None or not np.isfinite(energy_kev).any():
        return np.full(1, np.nan), x[None]
    usual = float(np.nanmedian(energy_kev))
    weaker = [level for level in WEAK_KEV if level < _HIGHEST_SHARE * usual]
    return np.array([usual, *weaker]), np.stack([x, *(weakened(x, energy_kev, level, amplitudes) for level in weaker)])
