"""Position and energy against energy on simulated scans, beside gradient-boosted trees on the same amplitudes.

Models are trained at the lines. Each new position is a run of its own, with its own offsets.

    python -m scripts.studies.weak_events line|face
"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor

import cdms_jax as cdms
from cdms_jax import features
from cdms_jax.detector import LINES_KEV, TWO_FACE_CHANNELS
from scripts.studies.scores import AT_THE_LINES, TIMING_ALONE, scores
from scripts.studies.simulated import along_the_line, over_the_face, table_of

ENERGIES_KEV = {"50 keV": [50.0], AT_THE_LINES: LINES_KEV, "1 keV": [1.0], "0.5 keV": [0.5], "0.25 keV": [0.25]}


def shares(table: pd.DataFrame) -> np.ndarray:
    """The amplitudes over the summed heights, so that trees trained at the lines can serve any energy."""
    channels = features.channels_of(table.columns)
    amplitudes = table[list(features.amplitude_names(channels, features.template_count(table.columns)))]
    return amplitudes.to_numpy() / amplitudes.filter(regex="amp0$").to_numpy().sum(axis=1, keepdims=True)


class Trees:
    """The published method, with scikit-learn's default settings."""

    def __init__(self, scan: pd.DataFrame, targets: tuple[str, ...]) -> None:
        clean = scan[scan["flags"] == ""]
        self._models = {
            name: HistGradientBoostingRegressor(random_state=0).fit(shares(clean), clean[name]) for name in targets
        }

    def distances(self, table: pd.DataFrame) -> np.ndarray:
        errors = [model.predict(shares(table)) - table[f"true_{name}"] for name, model in self._models.items()]
        return np.linalg.norm(errors, axis=0)


def trials(
    scan_settings: dict[str, Any], new_settings: dict[str, Any], dead: tuple[str, ...]
) -> Iterator[pd.DataFrame]:
    scan = table_of(**scan_settings)
    run = cdms.train(scan, refit=True)
    trees = Trees(scan, run.predictor.targets)

    def trial(case: str, model: cdms.Run, table: pd.DataFrame) -> pd.DataFrame:
        total = table.filter(regex="amp$").sum(axis=1) / table["energy_kev"]
        extra = {"case": case, "trees_mm": trees.distances(table), "summed": total / total.mean()}
        return model.predict(table).assign(**extra)

    for case, lines_kev in ENERGIES_KEV.items():
        table = table_of(scan, lines_kev=lines_kev, **new_settings)
        yield trial(case, run, table)
        if case == AT_THE_LINES:
            yield trial(TIMING_ALONE, cdms.train(scan, features="timing", refit=True), table)
    for channel in dead:
        yield trial(f"{channel} dead", run, table_of(scan, dead_channels=[channel], **new_settings))


def line(seed: int) -> Iterator[pd.DataFrame]:
    new = {"positions_mm": along_the_line(60, seed), "events_per_position": 5, "seed": 1000 + seed}
    return trials({"seed": seed, "events_per_position": 150}, new, dead=())


def face(seed: int) -> Iterator[pd.DataFrame]:
    scan = {"detector": "hv12", "grid_mm": 12, "events_per_position": 50, "seed": seed}
    new = {"detector": "hv12", "positions_mm": over_the_face(120, seed), "events_per_position": 2, "seed": 1000 + seed}
    return trials(scan, new, dead=TWO_FACE_CHANNELS if seed == 10 else ())


def summary(results: pd.DataFrame) -> pd.DataFrame:
    rows = {}
    for case, rows_of_case in results.groupby("case", sort=False):
        kept = rows_of_case[rows_of_case["flags"] == ""]
        others = {"summed_scatter": 100 * kept["summed"].std(), "trees_mm": np.sqrt((kept["trees_mm"] ** 2).mean())}
        rows[case] = scores(rows_of_case) | others
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    study, seeds = {"line": (line, range(300, 312)), "face": (face, range(10, 13))}[sys.argv[1]]
    print(summary(pd.concat(trial for seed in seeds for trial in study(seed))).round(2).to_string())
