"""The cut flow, a plot for each cut, the clocks, the gains, and the projective maps."""

import numpy as np
import pandas as pd

from cdms_jax.errors import CdmsError
from cdms_jax.report.clocks import add_clocks
from cdms_jax.report.page import COLOURS, Page
from cdms_jax.report.plots import logarithmic
from cdms_jax.selection.cuts import cut_flow
from cdms_jax.selection.drift import Drift
from cdms_jax.selection.maps import projective_maps
from cdms_jax.selection.selecting import Selection
from cdms_jax.selection.settings import SelectSettings

_LABELS = {
    "integral": "integral over template amplitude (σ from usual)",
    "timing": "most unusual reduced feature (σ from usual)",
    "share": "nearest channel's share (σ from usual)",
    "energy": "energy (keV)",
}
_BINS = 120
_ERROR_ALPHA = 0.15


def add_selection(page: Page, selection: Selection) -> None:
    page.heading("Cuts")
    page.text("Each step marks rows, and deletes none. A row can be marked by several.")
    page.table(cut_flow(selection.table))
    page.bullets(selection.notes)
    if selection.cuts:
        _add_cuts(page, selection)
    add_clocks(page, selection.clocks)
    if selection.drift:
        _add_gains(page, selection.drift, selection.stored.channels)
    add_maps(page, selection.table)


def _add_cuts(page: Page, selection: Selection) -> None:
    kept = (selection.table["cuts"] == "").to_numpy()
    count = len(selection.cuts)
    rows = (count + 1) // 2
    caption = "Each cut keeps the events inside its dashed limits. Values off the scale are in the end bins."
    with page.figure("cuts", caption, rows, min(count, 2), (9.6, 3.1 * rows)) as axes:
        for axis, (name, cut) in zip(axes, selection.cuts.items(), strict=False):
            limits, edges = _limits_and_bins(name, selection.stored.settings)
            shown = np.clip(cut.values, edges[0], edges[-1])
            axis.stairs(np.histogram(shown, edges)[0], edges, fill=True, color="#c8c8c8", label="all")
            axis.stairs(np.histogram(shown[kept], edges)[0], edges, color=COLOURS[0], label="kept by all cuts")
            axis.vlines(limits, 0, 1, transform=axis.get_xaxis_transform(), color=COLOURS[3], ls="--", lw=1)
            axis.set(xlabel=_LABELS[name], ylabel="events", ylim=(0.5, len(kept) + 1))
            logarithmic(axis)
        axes[0].legend(loc="upper right")
        for axis in axes[count:]:
            axis.remove()


def _limits_and_bins(name: str, settings: SelectSettings) -> tuple[np.ndarray, np.ndarray]:
    limit = settings.limits[name]
    if name == "energy":
        windows = np.outer(settings.lines_kev, [1 - limit, 1 + limit]).ravel()
        return windows, np.linspace(0.5 * windows.min(), 1.4 * windows.max(), _BINS)
    return np.array([-limit] if name == "share" else [-limit, limit]), np.linspace(-4 * limit, 4 * limit, _BINS)


def _add_gains(page: Page, drift: Drift, channels: tuple[str, ...]) -> None:
    page.heading("Gains")
    caption = "The gain that each channel's amplitudes were divided by, ± one σ. " + (
        "The runs share one smooth drift, which is followed from each run to the next."
        if drift.across_runs
        else "Each run keeps its own level: a change between runs cannot be told from the position's effect here."
    )
    curves = sorted(drift.curves, key=lambda curve: curve.time[0])
    # The pauses between runs are left out, and a NaN breaks the lines there.
    ends_h = np.cumsum([np.ptp(curve.time) for curve in curves]) / 3600
    hours = _joined([end + (curve.time - curve.time[-1]) / 3600 for end, curve in zip(ends_h, curves, strict=True)])
    gains = _joined([curve.gain for curve in curves])
    errors = _joined([curve.error for curve in curves])
    with page.figure("gain", caption, size=(8, 3.4)) as (axis,):
        for index, (name, gain, error) in enumerate(zip(channels, gains, errors, strict=True)):
            (line,) = axis.plot(hours, gain, ("-", "--", ":")[index % 3], label=name)
            band = {"color": line.get_color(), "alpha": _ERROR_ALPHA, "lw": 0, "rasterized": True}
            axis.fill_between(hours, gain - error, gain + error, **band)
        axis.set(xlabel="time of data taking (h)", ylabel="relative gain")
        axis.ticklabel_format(useOffset=False)
        axis.legend(loc="center left", bbox_to_anchor=(1, 0.5))


def _joined(pieces: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.insert(piece, 0, np.nan, axis=-1) for piece in pieces], axis=-1)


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
