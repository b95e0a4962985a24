"""Whether the quoted efficiency and leakage cover the truth on simulated scans: python -m scripts.studies.fiducial"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import cdms_jax as cdms

RADII_MM = (25, 30, 35, 40)
ENERGIES_KEV = (None, 1.0, 0.25)  # None: the scan's lines


def comparisons(folder, seed):
    """One scan on a 12 mm grid, and a new uniform run at each energy."""
    cdms.simulate(folder / "scan.h5", detector="hv12", grid_mm=12, events_per_position=30, seed=seed, overwrite=True)
    scan = cdms.extract(folder / "scan.h5")
    run = cdms.train(cdms.select(scan), refit=True)
    for number, energy in enumerate(ENERGIES_KEV, 1):
        spectrum = {"lines_kev": [energy]} if energy else {}
        uniform = {"detector": "hv12", "uniform": "face", "events": 1200, "seed": 100 * number + seed}
        truth = cdms.simulate(folder / "run.h5", **uniform, **spectrum, overwrite=True)
        table = cdms.extract(folder / "run.h5", calibration=scan)
        for radius in RADII_MM:
            result = run.physics(table, radius)
            quoted = result.efficiency.set_index("energy_kev")
            quoted = quoted.loc[energy] if energy else quoted.iloc[-1]
            inner = np.hypot(truth["true_x"], truth["true_y"]) <= radius
            for name, side in (("kept", inner), ("leaked", ~inner)):
                yield {
                    "energy": energy or "lines",
                    "radius": radius,
                    "share": name,
                    "true": result.table["fiducial"][side].mean(),
                    "quoted": quoted[name],
                    "low": quoted[f"{name}_low"],
                    "high": quoted[f"{name}_high"],
                }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scans", type=int, default=4)
    with tempfile.TemporaryDirectory() as folder:
        rows = pd.DataFrame(row for seed in range(parser.parse_args().scans) for row in comparisons(Path(folder), seed))
    rows["covered"] = rows["true"].between(rows["low"], rows["high"])
    print(rows.groupby(["share", "radius", "energy"], sort=False).mean().round(3).to_string())
    print(f"Simulated: {rows['covered'].sum()} of {len(rows)} intervals cover the truth.")


if __name__ == "__main__":
    main()
