"""The page of one trained model."""

from collections import Counter
from typing import Any, Protocol

import numpy as np
import pandas as pd
import yaml

from cdms_jax.errors import listed
from cdms_jax.evaluation.splits import label
from cdms_jax.features import tally
from cdms_jax.inference.predictor import Predictor
from cdms_jax.models.exhibits import Exhibit
from cdms_jax.report import plots
from cdms_jax.report.cells import rmse_table
from cdms_jax.report.clocks import add_clocks
from cdms_jax.report.exhibits import add_exhibits
from cdms_jax.report.page import COLOURS, Page
from cdms_jax.selection.clock_log import ClockLog


class Trained(Protocol):
    predictor: Predictor
    settings: dict[str, Any]
    metrics: dict[str, Any]
    provenance: dict[str, Any]
    clocks: ClockLog | None

    @property
    def predictions(self) -> pd.DataFrame: ...

    def exhibits(self) -> list[Exhibit]: ...


def run_page(run: Trained) -> Page:
    page = Page(f"Position model: {run.settings['model']['kind']}", simulated=run.metrics["simulated"])
    page.heading("Errors")
    page.text(what_it_saw(run))
    page.table(rmse_table(run.metrics))
    add_positions(page, run)
    if exhibits := run.exhibits():
        page.heading("Model")
        add_exhibits(page, exhibits)
    add_clocks(page, run.clocks)
    page.heading("Record")
    page.code("Settings", yaml.safe_dump(run.settings, sort_keys=False))
    page.code("Inputs, device and versions", yaml.safe_dump(run.provenance, sort_keys=False))
    return page


def what_it_saw(run: Trained) -> str:
    metrics, positions = run.metrics, run.metrics["positions"]
    held = [label(one["position_mm"]) for one in positions if one["held_out"]]
    text = f"{metrics['events']:,} events at {len(positions)} positions, {len(run.predictor.names)} features. "
    if held:
        text += (
            "Each position was held out in turn. " if len(held) == len(positions) else f"Held out: {listed(held)} mm. "
        )
    if len(metrics["model_saw_mm"]) < len(positions):
        text += f"The saved model saw the other {len(metrics['model_saw_mm'])} positions only."
    else:
        text += "The saved model saw all positions" + (
            "; the held-out figures come from fits that did not." if held else "."
        )
    if left_out := metrics["rows_left_out"]:
        text += f" Rows left out: {tally(Counter(left_out))}."
    return text + (
        f" Diverged and left out: seed {listed(metrics['diverged_seeds'])}." if metrics["diverged_seeds"] else ""
    )


def add_positions(page: Page, run: Trained) -> None:
    targets, positions = run.predictor.targets, run.metrics["positions"]
    events = run.predictions.dropna(subset=[f"{targets[0]}_pred"])
    held, within = (events["split"] == "held_out").to_numpy(), run.metrics["held_out_within_sigma"]
    if held.any():
        page.text(
            f"{within['1']:.0%} of held-out events lie within one σ of the truth and {within['2']:.0%} within "
            "two; a Gaussian has 68% and 95%."
        )
    single = len(targets) == 1
    caption = "Events on the line are placed rightly; they are spread a little sideways to show their density."
    caption += " Right: each position's bias, with its events' spread as a bar." if single else ""
    with page.figure("predicted_against_true", caption, 1, max(2, len(targets)), (9.6, 4)) as axes:
        for axis, name in zip(axes, targets, strict=False):
            plots.against_truth(axis, events[name].to_numpy(), events[f"{name}_pred"].to_numpy(), held, name)
        if single:
            plots.residuals_by_position(axes[1], positions, targets[0])
    if not single:
        _add_residual_map(page, pd.DataFrame(positions), targets)
    rows = [
        {
            f"{', '.join(targets)} (mm)": label(one["position_mm"]),
            "events": one["events"],
            "role": "held-out, extrapolation"
            if one["extrapolation"]
            else "held-out"
            if one["held_out"]
            else "model-learning",
            **{
                f"{name} {key} (mm)": one[f"{key}_mm"][index]
                for index, name in enumerate(targets)
                for key in ("bias", "spread")
            },
            "RMSE (mm)": one["rmse_mm"],
        }
        for one in positions
    ]
    page.table(pd.DataFrame(rows))


def _add_residual_map(page: Page, table: pd.DataFrame, targets: tuple[str, ...]) -> None:
    where, bias = (np.array(table[key].tolist(), float)[:, :2].T for key in ("position_mm", "bias_mm"))
    stretch = max(1, round(0.06 * np.ptp(where) / max(np.nanquantile(np.hypot(*bias), 0.9), 1e-3)))
    caption = (
        f"Residual map. Each arrow is a position's mean error, drawn {stretch} times too long. Squares were held out."
    )
    with page.figure("residual_map", caption, size=(6.4, 5.4)) as (axis,):
        rmse, held = table["rmse_mm"].to_numpy(float), table["held_out"].to_numpy()
        for rows, marker in ((~held, "o"), (held, "s")):
            dots = axis.scatter(
                *where[:, rows], c=rmse[rows], s=90, marker=marker, cmap="cividis", vmin=0, vmax=np.nanmax(rmse)
            )
        axis.quiver(*where, *(stretch * bias), angles="xy", scale_units="xy", scale=1, width=0.005, color=COLOURS[3])
        axis.set(xlabel=f"{targets[0]} (mm)", ylabel=f"{targets[1]} (mm)")
        axis.set_aspect("equal", adjustable="datalim")
        axis.figure.colorbar(dots, label="RMSE (mm)")
