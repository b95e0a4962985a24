"""How a model does at positions that it did not see: on the scan's pulses, and on the same pulses made weaker."""

import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from cdms_jax.errors import blame
from cdms_jax.evaluation.choosing import moving
from cdms_jax.evaluation.intervals import PositionErrors, rmse_interval
from cdms_jax.io.label_names import label_name
from cdms_jax.models.data import Amplitudes
from cdms_jax.table.positions import find_positions

WEAK_KEV = (8.0, 4.0, 2.0, 1.0, 0.5, 0.25)


class Trials(NamedTuple):
    """Level 0 is the pulses as they were measured. The further levels, if any, are weaker."""

    runs: Any  # (event,): the number of each one's position
    truth: Any  # (event, target)
    across_mm: Any  # how far the scan lay from the axis in the coordinates not predicted; NaN if it moved in those
    energy_kev: Any  # (level,): NaN if the model has no energy scale
    position: Any  # (level, event, target); NaN for an event that would be flagged
    sigma: Any  # likewise


def weakened(
    x: Float[np.ndarray, "event feature"],
    energy_kev: Float[np.ndarray, " event"],
    level_kev: float,
    amplitudes: Amplitudes,
) -> Float[np.ndarray, "event feature"]:
    """The pulses scaled down to this energy, with their noise made whole again. They have no crossings."""
    share = np.minimum(level_kev / energy_kev, 1)[:, None]
    random = np.random.default_rng(round(1000 * level_kev))
    fresh = random.multivariate_normal(np.zeros(amplitudes.columns.size), amplitudes.noise, len(x), method="eigh")
    result = np.full(x.shape, np.nan)
    columns = amplitudes.columns.ravel()
    result[:, columns] = share * x[:, columns] + np.sqrt(1 - share**2) * fresh
    return result


def resolution_of(trials: Trials) -> pd.DataFrame:
    """For each energy, the RMSE with its 95 % interval over positions, the mean σ, and the share of events placed."""
    rows = []
    for energy, position, sigma in zip(trials.energy_kev, trials.position, trials.sigma, strict=True):
        errors = position - trials.truth
        placed = np.isfinite(errors).all(axis=1)
        if not placed.any():
            continue
        rmse = rmse_interval(_by_position(trials.truth[placed], errors[placed], trials.runs[placed]))
        rows.append(
            {
                "energy_kev": energy,
                "rmse_mm": rmse.value,
                "rmse_low_mm": rmse.low,
                "rmse_high_mm": rmse.high,
                "sigma_mm": np.sqrt((sigma[placed] ** 2).sum(axis=1).mean()),
                "within_2_sigma": (np.abs(errors[placed]) <= 2 * sigma[placed]).mean(),
                "placed": placed.mean(),
            }
        )
    return pd.DataFrame(rows)


def _by_position(truth: np.ndarray, errors: np.ndarray, runs: np.ndarray) -> PositionErrors:
    def mean(values: np.ndarray) -> np.ndarray:
        return pd.DataFrame(values).groupby(runs).mean().to_numpy()

    return PositionErrors(
        positions=mean(truth),
        events=np.unique(runs, return_counts=True)[1].astype(float),
        mean_square=mean(errors**2).sum(axis=1),
        bias_square=(mean(errors) ** 2).sum(axis=1),
    )


def write_trials(trials: Trials, path: Path) -> None:
    np.savez(path, **trials._asdict())


def read_trials(path: Path) -> Trials:
    with blame(path, OSError, EOFError, ValueError, TypeError, zipfile.BadZipFile), np.load(path) as arrays:
        return Trials(**arrays)


def trials_in(predictions: pd.DataFrame, targets: tuple[str, ...]) -> Trials:
    """From a run's held-out predictions, for a run of format 1."""
    rows = predictions[predictions["split"] == "held_out"]
    truth = rows[list(targets)].to_numpy(float)
    position, sigma = (rows[[f"{name}_{part}" for name in targets]].to_numpy(float) for part in ("pred", "sigma"))
    runs = find_positions(truth).numbers
    return Trials(runs, truth, across_mm(predictions, targets), np.full(1, np.nan), position[None], sigma[None])


def across_mm(table: pd.DataFrame, targets: tuple[str, ...]) -> np.ndarray:
    """A column such as x_mm is no target, but still shows that the scan moved."""
    meanings = {label_name(name): name for name in table.select_dtypes("number")}
    table = table.assign(**{ours: table[meanings[ours]] for ours in "xy" if ours in meanings and ours not in table})
    others = [] if targets == ("radius",) else [name for name in "xy" if name not in targets and name in table]
    if set(others) & set(moving(table)):
        return np.asarray(np.nan)
    return np.asarray(np.linalg.norm(np.nan_to_num(table[others].mean().to_numpy(float))))
