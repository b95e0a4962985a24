"""Simulated tables that keep their truth."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import cdms_jax as cdms

TRUTH = ["true_x", "true_y", "energy_kev"]


def table_of(calibration: pd.DataFrame | None = None, amplitudes: bool = True, **settings: Any) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "traces.h5")
        truth = cdms.simulate(path, **settings)
        return cdms.extract(path, calibration=calibration, amplitudes=amplitudes).join(truth[TRUTH])


def along_the_line(count: int, seed: int) -> list[float]:
    return np.random.default_rng(seed).uniform(-41, -1, count).round(2).tolist()


def over_the_face(count: int, seed: int, radius_mm: float = 49.0) -> list[list[float]]:
    area, turn = np.random.default_rng(seed).random((2, count))
    points = radius_mm * np.sqrt(area) * np.exp(2j * np.pi * turn)
    return np.stack([points.real, points.imag], axis=1).round(2).tolist()
