"""What a fiducial cut keeps and lets in, in words and figures."""

from typing import Any

import pandas as pd

from cdms_jax.evaluation.fiducial import Plane
from cdms_jax.evaluation.trials import Trials, resolution_of
from cdms_jax.report.page import COLOURS, Page

_SHARES = (("kept", "inner events kept", COLOURS[0], "-"), ("leaked", "outer events let in", COLOURS[3], "--"))
_METHOD = (
    "The shares come from the errors at positions that a fit did not see. Their 95% intervals allow for the choice of "
    "positions, for the offsets of a new run, and for events beyond the scan being pulled inward. Events "
    "that extraction flags are not counted."
)


def statement(shares: pd.Series, radius_mm: float, plane: Plane) -> str:
    kept, leaked = (
        f"{shares[name]:.1%} ({shares[f'{name}_low']:.1%} to {shares[f'{name}_high']:.1%})"
        for name in ("kept", "leaked")
    )
    spread = "on the scanned line, weighted by area, in" if plane.is_line else "uniform over"
    events = f"{spread} a crystal of {plane.crystal_mm:g} mm radius"
    return (
        f"Of events {events}, a cut at {radius_mm:g} mm keeps {kept} of the inner ones, "
        f"and lets in {leaked} of the outer ones."
        + " This model cannot place events elsewhere on the face."
        * plane.is_line
    )


def at_the_cut(curve: pd.DataFrame, radius_mm: float) -> pd.Series:
    return curve.iloc[(curve["cut_mm"] - radius_mm).abs().argmin()]


def fiducial_page(curve: pd.DataFrame, radius_mm: float, plane: Plane, *, simulated: bool) -> Page:
    page = Page(f"Fiducial cut for a radius of {radius_mm:g} mm", simulated=simulated)
    page.text(f"{statement(at_the_cut(curve, radius_mm), radius_mm, plane)} {_METHOD}")
    caption = f"Events truly inside and outside {radius_mm:g} mm that pass each cut, with 95% intervals."
    with page.figure("fiducial", caption, size=(7, 3.8)) as (axis,):
        _draw_shares(axis, curve, "cut_mm")
        axis.axvline(radius_mm, color="black", lw=0.8)
        axis.set(xlabel="cut on the predicted radius (mm)")
    return page


def add_shares_against_energy(page: Page, shares: pd.DataFrame, radius_mm: float, plane: Plane) -> None:
    page.text(f"{statement(shares.iloc[-1], radius_mm, plane)} {_METHOD}")
    if len(shares) == 1:
        return
    caption = "The same against energy, from those pulses scaled down into the calibration's noise."
    with page.figure("efficiency", caption, size=(7, 3.6)) as (axis,):
        _draw_shares(axis, shares, "energy_kev", marker="o")
        energy_axis(axis)
    in_percent = 100 * shares.drop(columns="energy_kev")
    columns = {"energy (keV)": shares["energy_kev"].map("{:.3g}".format)}
    for name, label, _, _ in _SHARES:
        rows = in_percent[[name, f"{name}_low", f"{name}_high"]].itertuples(index=False)
        columns[f"{label} (%)"] = [f"{share:.1f} ({low:.1f} to {high:.1f})" for share, low, high in rows]
    page.table(pd.DataFrame(columns))


def add_resolution(page: Page, trials: Trials) -> None:
    """For a model that serves any energy."""
    if len(trials.energy_kev) < 2 or (resolution := resolution_of(trials)).empty:
        return
    page.heading("Weak events")
    caption = (
        "The error at positions left out, with its 95% interval, and the mean error bar. Below the scan's own energy, "
        "its pulses were scaled down into the calibration's noise."
    )
    with page.figure("resolution", caption, size=(6.5, 3.4)) as (axis,):
        energy = resolution["energy_kev"]
        axis.plot(energy, resolution["rmse_mm"], "o-", color=COLOURS[0], label="RMSE")
        axis.fill_between(
            energy, resolution["rmse_low_mm"], resolution["rmse_high_mm"], color=COLOURS[0], alpha=0.2, lw=0
        )
        axis.plot(energy, resolution["sigma_mm"], "s--", color=COLOURS[1], label="σ")
        axis.set(ylabel="mm", ylim=(0, None))
        energy_axis(axis)
        axis.legend()


def energy_axis(axis: Any) -> None:
    from matplotlib import ticker

    axis.set(xscale="log", xlabel="energy (keV)")
    axis.xaxis.set(
        major_locator=ticker.LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_locator=ticker.NullLocator()
    )


def _draw_shares(axis: Any, shares: pd.DataFrame, across: str, marker: str = "") -> None:
    for name, label, colour, style in _SHARES:
        axis.plot(shares[across], 100 * shares[name], marker + style, color=colour, label=label)
        low, high = (100 * shares[f"{name}_{end}"] for end in ("low", "high"))
        axis.fill_between(shares[across], low, high, color=colour, alpha=0.2, lw=0)
    axis.set(ylabel="share (%)", ylim=(0, 100))
    axis.legend()
