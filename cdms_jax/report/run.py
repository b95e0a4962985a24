"""The page of one trained model."""

from typing import Any, Protocol

import pandas as pd
import yaml

from cdms_jax.evaluation.settings import crystal_radius_in
from cdms_jax.evaluation.splits import label
from cdms_jax.evaluation.trials import Trials
from cdms_jax.inference.predictor import Predictor
from cdms_jax.models.exhibits import Exhibit
from cdms_jax.report import plots, statements
from cdms_jax.report.cells import rmse_table
from cdms_jax.report.clocks import add_clocks
from cdms_jax.report.error_bars import add_error_bars
from cdms_jax.report.exhibits import add_exhibits
from cdms_jax.report.face import add_residual_map
from cdms_jax.report.fiducial import add_resolution
from cdms_jax.report.page import Page
from cdms_jax.selection.clock_log import ClockLog


class Trained(Protocol):
    predictor: Predictor
    settings: dict[str, Any]
    metrics: dict[str, Any]
    provenance: dict[str, Any]
    clocks: ClockLog | None

    @property
    def predictions(self) -> pd.DataFrame: ...

    @property
    def trials(self) -> Trials: ...

    def exhibits(self) -> list[Exhibit]: ...


def run_page(run: Trained) -> Page:
    page = summary_page(run)
    page.heading("Positions")
    add_positions(page, run)
    add_error_bars(page, run.predictions, run.metrics)
    add_resolution(page, run.trials)
    if exhibits := run.exhibits():
        page.heading("Model")
        add_exhibits(page, exhibits)
    add_clocks(page, run.clocks)
    page.heading("Record")
    page.code("Settings", yaml.safe_dump(run.settings, sort_keys=False))
    page.code("Inputs, device and versions", yaml.safe_dump(run.provenance, sort_keys=False))
    return page


def summary_page(run: Trained, *, pdfs: bool = True) -> Page:
    page = Page(f"Position model: {run.settings['model']['kind']}", simulated=run.metrics["simulated"], pdfs=pdfs)
    page.lead(statements.headline(run.metrics))
    page.text(what_it_saw(run))
    page.table(rmse_table(run.metrics))
    return page


def what_it_saw(run: Trained) -> str:
    return statements.what_it_saw(run.metrics, len(run.predictor.names))


def add_positions(page: Page, run: Trained) -> None:
    add_against_truth(page, run)
    if len(run.predictor.targets) > 1:
        add_residual_map(page, run.metrics, crystal_radius_in(run.settings))
    rows = [_row(position, run.predictor.targets) for position in run.metrics["positions"]]
    page.table(pd.DataFrame(rows).dropna(axis=1, how="all"), folded_as="The errors at each position")


def add_against_truth(page: Page, run: Trained) -> None:
    targets = run.predictor.targets
    events = run.predictions[run.predictions[f"{targets[0]}_pred"].notna()]
    held = (events["split"] == "held_out").to_numpy()
    caption = "Events on the line are placed rightly; they are spread a little sideways to show their density."
    if len(targets) == 1:
        caption += " Right: each position's bias, with its events' spread as a bar."
    with page.figure("predicted_against_true", caption, 1, max(2, len(targets)), (9.6, 4), fixed=True) as axes:
        for axis, name in zip(axes, targets, strict=False):
            plots.against_truth(axis, events[name].to_numpy(), events[f"{name}_pred"].to_numpy(), held, name)
        if len(targets) == 1:
            plots.residuals_by_position(axes[1], run.metrics["positions"], targets[0])


def _row(position: dict[str, Any], targets: tuple[str, ...]) -> dict[str, Any]:
    role = "held-out" if position["held_out"] else "model-learning"
    row = {
        f"{', '.join(targets)} (mm)": label(position["position_mm"]),
        "events": position["events"],
        "role": f"{role}, extrapolation" if position["extrapolation"] else role,
    }
    for index, name in enumerate(targets):
        row |= {f"{name} {key} (mm)": position[f"{key}_mm"][index] for key in ("bias", "spread")}
    left_out = None if position["held_out"] else position.get("inner_rmse_mm")
    return row | {"RMSE (mm)": position["rmse_mm"], "RMSE when left out (mm)": left_out}
