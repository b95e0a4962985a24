"""The page of a physics run."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.patches import Circle

from cdms_jax.features import FIT_CHI2
from cdms_jax.inference.physics import PASSES, Census
from cdms_jax.report.fiducial import add_shares_against_energy, energy_axis
from cdms_jax.report.page import COLOURS, Page

_FEWEST_USABLE = 0.9
_RINGS = 10
_RING_TICKS = np.array([0, 0.4, 0.6, 0.8, 0.9])  # as shares of the crystal's radius
_MOST_DOTS = 5000
_STRETCHES = 12
_GREY = "#c8c8c8"


def summary(census: Census) -> str:
    events = census.events
    sentences = [
        f"{census.rows:,} events; {len(events):,} are usable, and {events[PASSES].sum():,} pass the fiducial cut "
        f"at {census.radius_mm:g} mm."
    ]
    if 0 < len(events) < _FEWEST_USABLE * census.rows:
        sentences.append("Many are flagged, and the efficiency does not allow for those that extraction flags.")
    if census.gain_changes:
        changes = ", ".join(f"{channel} in {rows:,} events" for channel, rows in census.gain_changes.items())
        sentences.append(f"Changes of gain since training were taken out: {changes}.")
    if (factor := census.noise_factor) > 1:
        sentences.append(
            f"The noise is {factor:.1f} times the scan's, so the efficiency's energies are scaled by that."
        )
    return " ".join(sentences)


def add_physics_run(page: Page, census: Census, shares: pd.DataFrame | str, warnings: Sequence[str] = ()) -> None:
    """`shares` is the cut's efficiency and leakage against energy, or why the scan cannot give them."""
    events = census.events
    page.text(summary(census))
    if warnings:
        page.table(pd.DataFrame({"warnings": warnings}), folded_as=f"{len(warnings):,} warnings about the input")
    if len(events):
        page.heading("Positions")
        with page.figure("physics_run", _overview_caption(census), **overview_layout(census)) as axes:
            draw_overview(axes, census)
    page.heading("Efficiency and leakage")
    if isinstance(shares, str):
        page.text(shares)
    else:
        add_shares_against_energy(page, shares, census.radius_mm, census.plane)
    if len(events):
        _add_errors(page, events)
        _add_stability(page, events)
    page.heading("Flags")
    if census.flags:
        page.table(pd.DataFrame(census.flags.most_common(), columns=["flag", "events"]))
    else:
        page.text("No event is flagged.")


def overview_layout(census: Census) -> dict[str, Any]:
    return {"columns": 3, "size": (10.2, 3.4)} if "energy_pred" in census.events else {"columns": 2, "size": (8, 3.6)}


def draw_overview(axes: Any, census: Census) -> None:
    _draw_map(axes[0], census)
    _draw_rings(axes[1], census)
    if len(axes) > 2:
        _draw_spectrum(axes[2], census.events)


def _overview_caption(census: Census) -> str:
    caption = (
        "Where the usable events are placed, with the cut dashed; and their number in rings of equal area, which is "
        "level for uniform events."
    )
    return caption + (" Right: the spectrum before and after the cut." if "energy_pred" in census.events else "")


def _draw_map(axis: Any, census: Census) -> None:
    events = census.events
    if not {"x", "y"} <= set(census.targets):
        name = census.targets[census.plane.columns[0]]
        counts, edges = np.histogram(events[name], 50)
        axis.stairs(counts, edges, fill=True, color=COLOURS[0])
        for cut in (-census.radius_mm, census.radius_mm):
            if edges[0] < cut < edges[-1]:
                axis.axvline(cut, color="black", ls="--", lw=1)
        axis.set(xlabel=f"{name} (mm)", ylabel="events")
        return
    reach = 1.08 * census.plane.crystal_mm
    if len(events) > _MOST_DOTS:
        extent = [[-reach, reach]] * 2
        image = axis.hist2d(events["x"], events["y"], 54, extent, cmin=1, cmap="cividis", rasterized=True)[3]
        axis.figure.colorbar(image, label="events", shrink=0.8)
    else:
        for rows, colour in ((~events[PASSES], COLOURS[7]), (events[PASSES], COLOURS[0])):
            axis.plot(events["x"][rows], events["y"][rows], ".", ms=3, mew=0, color=colour, rasterized=True)
    axis.add_patch(Circle((0, 0), census.plane.crystal_mm, fill=False, lw=1.2))
    axis.add_patch(Circle((0, 0), census.radius_mm, fill=False, ls="--", color=COLOURS[3], lw=1.2, zorder=3))
    axis.set(xlabel="x (mm)", ylabel="y (mm)", xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")


def _draw_rings(axis: Any, census: Census) -> None:
    crystal_mm = census.plane.crystal_mm
    area = (census.events["radius"] / crystal_mm) ** 2
    counts, edges = np.histogram(area.clip(upper=1), _RINGS, (0, 1))
    axis.stairs(counts, edges, fill=True, color=_GREY)
    axis.errorbar((edges[1:] + edges[:-1]) / 2, counts, np.sqrt(counts), fmt="o", ms=3, color="black", lw=1)
    axis.axvline((census.radius_mm / crystal_mm) ** 2, color=COLOURS[3], ls="--", lw=1.2)
    radii = np.append((crystal_mm * _RING_TICKS).round(), crystal_mm)
    axis.set_xticks((radii / crystal_mm) ** 2, [f"{radius:g}" for radius in radii])
    axis.set(xlabel="radius (mm), spaced by area", ylabel="events in each ring")


def _draw_spectrum(axis: Any, events: pd.DataFrame) -> None:
    energy = events["energy_pred"]
    edges = _energy_edges(energy, 40)
    axis.stairs(np.histogram(energy, edges)[0], edges, fill=True, color=_GREY, label="usable")
    axis.stairs(np.histogram(energy[events[PASSES]], edges)[0], edges, color=COLOURS[0], lw=1.4, label="after the cut")
    axis.set(ylabel="events")
    energy_axis(axis)
    axis.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)


def _add_errors(page: Page, events: pd.DataFrame) -> None:
    if "energy_pred" not in events:
        page.text(f"This model has no energy scale. The median error bar is {events['sigma'].median():.2g} mm.")
        return
    page.heading("Error bars and χ²")
    energy = events["energy_pred"]
    panels = {
        "position σ (mm)": {"": events["sigma"]},
        "energy σ (%)": {"": 100 * events["energy_sigma"] / energy},
        "χ² over its degrees of freedom": {
            label: events[name] for name, label in ((FIT_CHI2, "waveform"), ("misfit", "position")) if name in events
        },
    }
    edges = _energy_edges(energy, 12)
    bins = pd.cut(energy, edges)
    caption = "Medians against energy, with the central 68% of events."
    with page.figure("errors", caption, 1, 3, (10.2, 3), fixed=True) as axes:
        for axis, (title, curves) in zip(axes, panels.items(), strict=True):
            for label, values in curves.items():
                _draw_band(
                    axis, energy.groupby(bins, observed=True).median(), values.groupby(bins, observed=True), label
                )
            axis.set(ylabel=title, ylim=(0, None))
            energy_axis(axis)
        axes[2].legend()


def _add_stability(page: Page, events: pd.DataFrame) -> None:
    page.heading("Stability")
    timed = "time" in events and events["time"].notna().all() and events["time"].nunique() > 1
    across = (events["time"] - events["time"].min()) / 3600 if timed else events.index.to_series()
    edges = np.linspace(across.min(), across.max() + 1e-9, _STRETCHES + 1)
    middles = pd.Series((edges[1:] + edges[:-1]) / 2)
    stretch = pd.Series(np.searchsorted(edges, across, "right") - 1, events.index).clip(upper=_STRETCHES - 1)
    shown = {"radius": "radius (mm)", "energy_pred": "energy (keV)", "misfit": "position χ²"}
    shown = {name: label for name, label in shown.items() if name in events}
    caption = "The usable events through the run: their number, and their medians with the central 68%."
    with page.figure("stability", caption, 1, 1 + len(shown), (10.2, 2.6), fixed=True) as axes:
        axes[0].stairs(np.histogram(across, edges)[0], edges, fill=True, color=_GREY)
        axes[0].set(ylabel="events")
        for axis, (name, label) in zip(axes[1:], shown.items(), strict=True):
            _draw_band(axis, middles[np.unique(stretch)], events[name].groupby(stretch), "")
            axis.set(ylabel=label, ylim=(0, None))
        for axis in axes:
            axis.set(xlabel="time (h)" if timed else "row")


def _draw_band(axis: Any, across: pd.Series, groups: Any, label: str) -> None:
    (line,) = axis.plot(across.to_numpy(), groups.median().to_numpy(), "o-", ms=3, label=label)
    axis.fill_between(across, groups.quantile(0.16), groups.quantile(0.84), color=line.get_color(), alpha=0.2, lw=0)


def _energy_edges(energy: pd.Series, bins: int) -> np.ndarray:
    positive = energy[energy > 0]
    return np.geomspace(0.9 * positive.min(), 1.1 * positive.max(), bins + 1) if len(positive) else np.array([0.1, 1])
