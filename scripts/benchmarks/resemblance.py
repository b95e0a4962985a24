"""How closely the simulator's features follow the published scan's: python -m scripts.benchmarks.resemblance"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import cdms_jax as cdms
from cdms_jax.features import REDUCED
from cdms_jax.table.derived import matrix


def resemblance(real, simulated):
    """Over the means of every channel at every position. Times are in µs and shares in per cent."""
    rows = []
    for name in (*REDUCED, "amplitude share"):
        means, scatters = [], []
        for table in (real, simulated):
            if name in REDUCED:
                values = 1e6 * matrix(table, [f"P{channel}{name}" for channel in "ABCDF"[name == "start" :]], "A")
            else:
                values = matrix(table, [f"P{channel}amp" for channel in "ABCDF"], "A")
                values = 100 * values / values.sum(axis=1, keepdims=True)
            by_position = pd.DataFrame(values).groupby(table["y"].to_numpy())
            means.append(by_position.mean().to_numpy().ravel())
            scatters.append(np.median(by_position.std()))
        rows.append(
            (
                name,
                *np.mean(means, axis=1),
                np.sqrt(np.mean(np.subtract(*means) ** 2)),
                np.corrcoef(*means)[0, 1],
                *scatters,
            )
        )
    columns = [
        "feature",
        "real mean",
        "simulated mean",
        "RMS difference of means",
        "correlation of means",
        "real scatter",
        "simulated scatter",
    ]
    return pd.DataFrame(rows, columns=columns)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        cdms.simulate(Path(folder, "scan.h5"))
        print(resemblance(cdms.published_scan(), cdms.extract(Path(folder, "scan.h5"))).round(2).to_string(index=False))
