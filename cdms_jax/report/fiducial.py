"""The page of a fiducial cut."""

import pandas as pd

from cdms_jax.report.page import COLOURS, Page


def statement(curve: pd.DataFrame, radius_mm: float) -> str:
    row = curve.iloc[(curve["cut_mm"] - radius_mm).abs().argmin()]
    kept, leaked = (
        f"{row[name]:.1%} ({row[f'{name}_low']:.1%} to {row[f'{name}_high']:.1%})" for name in ("kept", "leaked")
    )
    return f"A cut at {radius_mm:g} mm keeps {kept} of the inner events, and lets in {leaked} of the outer ones."


def fiducial_page(curve: pd.DataFrame, radius_mm: float, *, simulated: bool) -> Page:
    page = Page(f"Fiducial cut for a radius of {radius_mm:g} mm", simulated=simulated)
    page.text(
        statement(curve, radius_mm)
        + " The shares are those of the scan's held-out events, and depend on where its positions lie."
    )
    caption = (
        "A tighter cut lets in fewer outer events and loses more inner ones. "
        "Bands are 68% intervals over events and positions."
    )
    with page.figure("fiducial", caption, size=(7, 3.8)) as (axis,):
        for name, label, colour, style in (
            ("kept", "inner events kept", COLOURS[0], "-"),
            ("leaked", "outer events let in", COLOURS[3], "--"),
        ):
            axis.plot(curve["cut_mm"], 100 * curve[name], style, color=colour, label=label)
            axis.fill_between(
                curve["cut_mm"], 100 * curve[f"{name}_low"], 100 * curve[f"{name}_high"], color=colour, alpha=0.2, lw=0
            )
        axis.axvline(radius_mm, color="black", lw=0.8)
        axis.set(xlabel="cut on the predicted radius (mm)", ylabel="share (%)")
        axis.legend()
    return page
