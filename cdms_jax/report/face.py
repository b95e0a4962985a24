"""The errors of a scan in two dimensions, drawn on the crystal."""

from typing import Any

import numpy as np
from matplotlib.patches import Circle, Wedge

from cdms_jax.detector import FACE_CHANNELS, GEOMETRY, RADIUS_MM
from cdms_jax.report.page import COLOURS, Page

_ARROW_SHARE = 0.06  # of the scan's extent, for a long arrow
_GREY = "#b8b8b8"
_RING_LABEL_DEG = {"A": 45.0, "B": 135.0}


def add_residual_map(page: Page, metrics: dict[str, Any], crystal_mm: float) -> None:
    positions = metrics["positions"]
    targets = metrics["targets"]
    where, bias = (np.array([one[key][:2] for one in positions], float).T for key in ("position_mm", "bias_mm"))
    rmse = np.array([one["rmse_mm"] for one in positions], float)
    held = np.array([one["held_out"] for one in positions])
    stretch = max(1, round(_ARROW_SHARE * np.ptp(where) / max(np.nanquantile(np.hypot(*bias), 0.9), 1e-3)))
    is_face = targets[:2] == ["x", "y"]
    caption = "Each arrow is a position's mean error"
    caption += f", drawn {stretch} times too long." if stretch > 1 else "."
    caption += " Squares were held out."
    is_hv = crystal_mm == RADIUS_MM
    if is_face:
        caption += f" Grey: the crystal{' and the channels of side 1, in the HV layout' * is_hv}."
        caption += " Right: the mean error along the radius; below zero, events are pulled inward."
    size = (9.6, 4.6) if is_face else (6.4, 5.4)
    with page.figure("residual_map", caption, 1, 1 + is_face, size, width_ratios=[5, 3.4][: 1 + is_face]) as axes:
        for rows, marker in ((~held, "o"), (held, "s")):
            style = {"s": 50, "marker": marker, "cmap": "cividis", "vmin": 0, "vmax": np.nanmax(rmse), "zorder": 2}
            dots = axes[0].scatter(*where[:, rows], c=rmse[rows], **style)
        arrows = {"angles": "xy", "scale_units": "xy", "scale": 1, "width": 0.005, "color": COLOURS[3], "zorder": 3}
        axes[0].quiver(*where, *(stretch * bias), **arrows)
        axes[0].set(xlabel=f"{targets[0]} (mm)", ylabel=f"{targets[1]} (mm)")
        axes[0].set_aspect("equal", adjustable="datalim")
        axes[0].figure.colorbar(dots, label="RMSE (mm)")
        if is_face and is_hv:
            _hv_channels(axes[0])
        if is_face:
            axes[0].add_patch(Circle((0, 0), crystal_mm, fill=False, color="#666666", lw=1.2))
            axes[0].autoscale_view()
            _radial(axes[1], where, bias, held)
            axes[1].axvline(crystal_mm, color=_GREY)


def _hv_channels(axis: Any) -> None:
    for name in FACE_CHANNELS:
        sector = GEOMETRY[name]
        if sector.span_deg == 360:
            axis.add_patch(Circle((0, 0), sector.outer_mm, fill=False, color=_GREY, lw=0.7))
        else:
            angles = (sector.centre_deg - sector.span_deg / 2, sector.centre_deg + sector.span_deg / 2)
            width = sector.outer_mm - sector.inner_mm
            axis.add_patch(Wedge((0, 0), sector.outer_mm, *angles, width=width, fill=False, color=_GREY, lw=0.7))
        angle = np.radians(_RING_LABEL_DEG.get(name, sector.centre_deg + 12))
        radius = (sector.inner_mm + sector.outer_mm) / 2
        axis.text(radius * np.cos(angle), radius * np.sin(angle), name, color="#666666", ha="center", va="center")


def _radial(axis: Any, where: np.ndarray, bias: np.ndarray, held: np.ndarray) -> None:
    radius = np.hypot(*where)
    outward = np.hypot(*(where + bias)) - radius
    for rows, marker, colour, name in ((~held, "o", COLOURS[0], "model-learning"), (held, "s", COLOURS[3], "held-out")):
        if rows.any():
            axis.plot(radius[rows], outward[rows], marker, ms=4, color=colour, label=name)
    axis.axhline(0, color="black", lw=0.8)
    axis.set(xlabel="true radius (mm)", ylabel="radius of the mean prediction − true (mm)")
    axis.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, handletextpad=0.1)
