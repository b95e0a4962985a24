"""`demo`: simulate, extract, select, train and predict, with no network."""

from pathlib import Path

import numpy as np
import pandas as pd

from cdms_jax.evaluation.metrics import median
from cdms_jax.evaluation.training import PART_NAMES
from cdms_jax.extraction.preview import previews
from cdms_jax.extraction.source import ExtractSettings, open_source
from cdms_jax.io.output import staged
from cdms_jax.report.page import Page
from cdms_jax.report.pulses import add_event
from cdms_jax.report.run import add_positions, what_it_saw
from cdms_jax.report.selection import add_selection
from cdms_jax.selection.settings import SelectSettings
from cdms_jax.table.files import write_table
from cdms_jax.workflows.extract import calibration_of, extract
from cdms_jax.workflows.run import load
from cdms_jax.workflows.select import selection_of
from cdms_jax.workflows.simulate import simulate
from cdms_jax.workflows.train import train

MARKER = "simulated_scan.h5"
_FAULTS = {"background": 0.15, "pile_up": 0.03, "saturation": 0.02, "gain_drift": 0.1}
_NEW_POSITIONS_MM = (-7.0, -15.0, -27.0, -33.0)


def demo(folder: Path, *, overwrite: bool = False) -> pd.DataFrame:
    """Fill a folder with every step's files and one report. Returns the RMSE table."""
    page = Page("From waveforms to positions", simulated=True)
    with staged(folder, overwrite=overwrite, marker=MARKER) as draft:
        truth = simulate(draft / MARKER, detector="hv6", events_per_position=200, faults=_FAULTS)
        selection = selection_of(extract(draft / MARKER), SelectSettings(), "The simulated scan")
        write_table(selection.table, draft / "features.parquet")
        runs = {name: train(selection.table, model=name) for name in ("blend", "ols", "sinh")}
        runs["blend"].save(draft / "run")

        simulate(
            draft / "simulated_new_runs.h5",
            detector="hv6",
            positions_mm=_NEW_POSITIONS_MM,
            events_per_position=50,
            seed=1,
        )
        models = runs | {"blend": load(draft / "run")}
        new = {name: run.predict(draft / "simulated_new_runs.h5") for name, run in models.items()}
        write_table(new["blend"], draft / "predictions.csv")
        errors = pd.DataFrame(
            {
                "model": name,
                **{PART_NAMES[part]: median(values) for part, values in run.metrics["rmse_mm"].items()},
                "new runs, from raw traces": np.sqrt(((new[name]["y_pred"] - new[name]["y"]) ** 2).mean()),
            }
            for name, run in runs.items()
        )

        page.heading("Pulses")
        clean = (selection.table["flags"] + selection.table["cuts"] == "").to_numpy()
        examples = [int(np.flatnonzero(clean)[clean.sum() // 2]), int(np.argmax(truth["pile_up_share"]))]
        with open_source(draft / MARKER, ExtractSettings()) as source:
            for event in previews(source, calibration_of(selection.table), examples):
                add_event(page, event)
        add_selection(page, selection)
        page.heading("Positions")
        page.text("RMSE in mm. The figures below are those of the default model, blend.")
        page.table(errors)
        page.text(what_it_saw(runs["blend"]))
        add_positions(page, runs["blend"])
        page.write(draft / "report.html")
    return errors
