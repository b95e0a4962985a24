"""The cut flow, a plot for each cut, the gains, and the projective maps."""

import numpy as np
import pandas as pd

from cdms_jax.errors import CdmsError
from cdms_jax.report.page import COLOURS, Page
from cdms_jax.selection.cuts import Selection, SelectSettings, cut_flow
from cdms_jax.selection.maps import projective_maps

_LABELS = {
    "integral": "integral over template amplitude (σ from usual)",
    "timing": "most unusual reduced feature (σ from usual)",
    "share": "nearest channel's share (σ from usual)",
    "energy": "energy (keV)",
}


def add_selection(page: Page, selection: Selection, settings: SelectSettings) -> None:
    page.heading("Cuts")
    page.text("Each step marks rows, and deletes none. A row can be marked by several.")
    page.table(cut_flow(selection.table))
    page.bullets(selection.notes)
    kept = (selection.table["cuts"] == "").to_numpy()
    if count := len(selection.pulls):
        caption = (
            "Source events pile up inside the dashed limits; background and bad pulses spread beyond. "
            "Values off the scale are in the end bins."
        )
        with page.figure("cuts", caption, -(-count // 2), min(count, 2), (9.6, 3.1 * -(-count // 2))) as axes:
            for axis, (name, values) in zip(axes, selection.pulls.items(), strict=False):
                if name == "energy":
                    limits = np.outer(settings.lines_kev, 1 + np.array([-1, 1]) * (settings.energy_window or 0)).ravel()
                    edges = np.linspace(0.5 * limits.min(), 1.4 * limits.max(), 120)
                else:
                    limits = getattr(settings, f"{name}_sigmas") * np.array([-1] if name == "share" else [-1, 1])
                    edges = np.linspace(4 * limits[0], -4 * limits[0], 120)
                shown = np.clip(values, edges[0], edges[-1])
                axis.stairs(
                    np.histogram(shown[np.isfinite(shown)], edges)[0], edges, fill=True, color="#c8c8c8", label="all"
                )
                axis.stairs(
                    np.histogram(shown[kept & np.isfinite(shown)], edges)[0],
                    edges,
                    color=COLOURS[0],
                    label="kept by all cuts",
                )
                axis.vlines(limits, 0, 1, transform=axis.get_xaxis_transform(), color=COLOURS[3], ls="--", lw=1)
                axis.set(xlabel=_LABELS[name], ylabel="events", yscale="log")
            axes[0].legend(loc="upper right")
            for axis in axes[count:]:
                axis.remove()
    if gains := selection.gains:
        caption = (
            "The gain that each channel's amplitudes were divided by, ± one σ. It comes from drift within runs: "
            "a jump between two runs cannot be told from the position's effect, and is left in."
        )
        with page.figure("gain", caption, size=(8, 3.4)) as (axis,):
            hours = (gains.time - gains.time[0]) / 3600
            for index, (name, gain, error) in enumerate(zip(selection.channels, gains.gain, gains.error, strict=True)):
                (line,) = axis.plot(hours, gain, ("-", "--", ":")[index % 3], label=name)
                axis.fill_between(hours, gain - error, gain + error, color=line.get_color(), alpha=0.15, lw=0)
            axis.set(xlabel="time (h)", ylabel="relative gain")
            axis.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    add_maps(page, selection.table)


def add_maps(page: Page, table: pd.DataFrame) -> None:
    page.heading("Partition and delay maps")
    try:
        maps = projective_maps(table).dropna()
    except CdmsError as error:
        page.text(str(error))
        return
    caption = (
        "Projections from the three wedges' amplitudes and start times. The source positions are the dense spots; "
        "neither map is linear in position."
    )
    with page.figure("maps", caption, 1, 2, (9.6, 4.2)) as axes:
        for axis, name, scale, unit in zip(axes, ("partition", "delay"), (1, 1e6), ("", " (µs)"), strict=True):
            x, y = (scale * maps[f"{name}_{part}"].to_numpy() for part in "xy")
            reach = 1.15 * np.quantile(np.hypot(x, y), 0.995) + 1e-9 if len(x) else 1
            image = axis.hist2d(x, y, 120, range=[[-reach, reach]] * 2, cmin=1, cmap="cividis", rasterized=True)[3]
            axis.set(xlabel=f"{name} X{unit}", ylabel=f"{name} Y{unit}", aspect="equal")
            axis.figure.colorbar(image, label="events")
