"""`demo`: from a simulated source scan to a simulated physics run, with no network."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cdms_jax.extraction.preview import previews
from cdms_jax.extraction.source import ExtractSettings, open_source
from cdms_jax.io.output import staged
from cdms_jax.report.page import Page
from cdms_jax.report.physics import add_physics_run
from cdms_jax.report.pulses import add_event
from cdms_jax.report.selection import add_selection
from cdms_jax.selection.settings import SelectSettings
from cdms_jax.table.files import write_table
from cdms_jax.workflows.extract import calibration_of, extract
from cdms_jax.workflows.run import load
from cdms_jax.workflows.select import selection_of
from cdms_jax.workflows.simulate import simulate
from cdms_jax.workflows.train import train

MARKER = "simulated_scan.h5"
_PHYSICS_FILE = "simulated_physics_run.h5"
_FAULTS = {"background": 0.1, "pile_up": 0.03, "saturation": 0.02}
_DETECTOR: dict[str, Any] = {"detector": "hv12", "noise_correlation": 0.3, "triggers": {"random": 0.04}}
_SCAN: dict[str, Any] = {"grid_mm": 12, "events_per_position": 50, "faults": _FAULTS}
_PHYSICS_RUN: dict[str, Any] = {
    "uniform": "face",
    "events": 2000,
    "spectrum": "falling",
    "faults": {"pile_up": 0.02},
    "seed": 1,
}
_ENERGY_BANDS_KEV = (0.25, 0.5, 1, 2, 5, 20)


def demo(folder: Path, *, overwrite: bool = False) -> pd.DataFrame:
    """Fill a folder with every step's files and one report. Returns the physics run's errors against its truth."""
    page = Page("From waveforms to positions", simulated=True)
    with staged(folder, overwrite=overwrite, marker=MARKER) as draft:
        planted = simulate(draft / MARKER, **_DETECTOR, **_SCAN)
        selection = selection_of(extract(draft / MARKER), SelectSettings(), "The simulated scan")
        write_table(selection.table, draft / "features.parquet")
        train(selection.table, refit=True).save(draft / "run")

        truth = simulate(draft / _PHYSICS_FILE, **_DETECTOR, **_PHYSICS_RUN)
        physics = load(draft / "run").physics(draft / _PHYSICS_FILE)
        write_table(physics.table, draft / "predictions.csv")
        errors = _against_truth(physics.table, truth)

        page.text(
            "A source scan on a 12 mm grid trains the default model, whose own page is run/report.html. "
            "It then places an unlabelled run whose events fall anywhere, from 0.25 to 20 keV."
        )
        page.heading("Pulses")
        _add_examples(page, draft / MARKER, selection.table, planted)
        add_selection(page, selection)
        page.heading("The physics run")
        page.text("Its errors, which only a simulation can show:")
        page.table(errors)
        add_physics_run(page, physics.analysis.census, physics.analysis.shares)
        page.write(draft / "report.html")
    return errors


def _add_examples(page: Page, traces: Path, table: pd.DataFrame, planted: pd.DataFrame) -> None:
    """A clean event, and the worst pile-up."""
    clean = np.flatnonzero(table["flags"] + table["cuts"] == "")
    examples = [int(clean[len(clean) // 2]), int(planted["pile_up_share"].argmax())]
    with open_source(traces, ExtractSettings()) as source:
        for event in previews(source, calibration_of(table), examples):
            add_event(page, event)


def _against_truth(predicted: pd.DataFrame, truth: pd.DataFrame) -> pd.DataFrame:
    usable = predicted["flags"] == ""
    errors = pd.DataFrame({name: predicted[f"{name}_pred"] - truth[f"true_{name}"] for name in "xy"})[usable]
    covered = errors.abs() <= 2 * predicted[["x_sigma", "y_sigma"]][usable].to_numpy()
    energy_errors = (predicted["energy_pred"] / truth["energy_kev"] - 1)[usable]
    bands = pd.cut(truth["energy_kev"][usable], _ENERGY_BANDS_KEV).map(lambda band: f"{band.left:g} to {band.right:g}")

    def mean(values: pd.Series) -> pd.Series:
        return values.groupby(bands.rename("energy (keV)"), observed=True).mean()

    columns = {
        "position RMSE (mm)": np.sqrt(mean((errors**2).sum(axis=1))).map("{:.1f}".format),
        "within 2 σ (%)": (100 * mean(covered.mean(axis=1))).round(),
        "energy RMSE (%)": (100 * np.sqrt(mean(energy_errors**2))).map("{:.1f}".format),
    }
    return pd.DataFrame(columns).reset_index()
