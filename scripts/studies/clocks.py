"""How well planted clock slips are found, and what they cost: python -m scripts.studies.clocks"""

import logging
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import cdms_jax as cdms
from cdms_jax.selection.clocks import US, Alignment, Clocks, shifted
from cdms_jax.table.record import Record

SAMPLE_S = 0.8 * US
TRIALS = 260
# Events on each side (None: half of the run), and the slip in samples.
PLANTED = [(30, 0), (None, 0), (15, 6), (30, 6), (30, 3), (None, 6), (None, 2), (None, 1)]


def with_slip(table, channel, samples, first):
    shifts = np.zeros((len(table), 5))
    shifts[first:, channel] = -samples * SAMPLE_S
    slipped = shifted(table, Clocks.of(table), shifts, Record.of(table))
    return slipped.drop(columns=slipped.filter(like="shift").columns)


def detection():
    """The published runs, aligned and then shuffled, so that they have real noise and outliers but no slips."""
    scan = Alignment.of(cdms.published_scan()).table()
    runs = [run.filter(regex=r"r\d|^y") for _, run in scan.groupby("y")]
    for side, samples in PLANTED:
        found = wrong = 0
        for trial in range(TRIALS):
            run = runs[trial % len(runs)].sample(frac=1, random_state=trial).head(2 * side if side else len(scan))
            run = with_slip(run.assign(event=np.arange(len(run))), trial % 5, samples, len(run) // 2)
            channels = np.nonzero(np.diff(Alignment.of(run).shifts, axis=0))[1]
            is_found = samples > 0 and trial % 5 in channels
            found += is_found
            wrong += len(channels) > is_found
        yield {"events a side": side or "half", "samples": samples, "found": found, "with a false one": wrong}


def measured(folder, calibration=None, **settings):
    truth = cdms.simulate(folder / "traces.h5", **settings, overwrite=True)
    return cdms.extract(folder / "traces.h5", calibration=calibration), truth["true_y"]


def costs(folder, scan, runs):
    """On simulated runs whose events fall anywhere on the line, with and without slips."""
    for seed in (1, 2, 3):
        settings = {"uniform": "line", "events": 1000, "seed": seed}
        steady, true = measured(folder, scan, **settings)
        slipped, _ = measured(folder, scan, **settings, instability={"slips": 3.0})
        cases = {"no slips": (steady, True), "aligned": (slipped, True), "left in": (slipped, False)}
        for features, run in runs.items():
            errors = {case: run.predict(table, align_clocks=on)["y_pred"] - true for case, (table, on) in cases.items()}
            yield {"features": features} | {case: (error**2).mean() for case, error in errors.items()}


def begun_late(folder, scan, run):
    steady, true = measured(folder, scan, uniform="line", events=300, seed=3)
    for samples in (6, 12, 25, 50):
        predicted = pd.concat([run.predict(with_slip(steady, channel, samples, 0)) for channel in range(5)])
        kept = predicted["flags"] == ""
        within = ((predicted["y_pred"] - np.tile(true, 5)).abs() < 2 * predicted["y_sigma"])[kept]
        print(
            f"Begun {samples} samples late: {kept.mean():.0%} without a flag, {within.mean():.0%} of those within 2 σ"
        )


def simulated(folder):
    scan, _ = measured(folder, events_per_position=150)
    runs = {features: cdms.train(cdms.select(scan), features=features, refit=True) for features in ("auto", "timing")}
    squares = pd.DataFrame(costs(folder, scan, runs))
    print(f"Simulated RMSE in mm:\n{np.sqrt(squares.groupby('features').mean()).round(2)}")
    begun_late(folder, scan, runs["auto"])


def main():
    logging.disable(logging.WARNING)
    print(f"Of {TRIALS} trials each:\n{pd.DataFrame(detection()).to_string(index=False)}")
    with tempfile.TemporaryDirectory() as name:
        simulated(Path(name))


if __name__ == "__main__":
    main()
