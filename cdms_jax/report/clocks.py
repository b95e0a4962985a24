"""Start times along each run, before and after alignment, and the list of slips."""

from typing import Any

import numpy as np
import pandas as pd

from cdms_jax.report.page import COLOURS, Page, literal
from cdms_jax.selection.clock_log import ClockLog

_MOST_LISTED = 200
_LEAST_LANE_US = 10.0
_FILLED = 0.94  # of the width that each run has


def add_clocks(page: Page, log: ClockLog | None) -> None:
    if log is None:
        return
    page.heading("Clock slips")
    page.text(f"{log.summary()} Each run is aligned from its own events, without their positions.")
    if log.samples:
        _add_starts(page, log)
    if log.slips:
        page.table(slip_table(log).head(_MOST_LISTED))
    if len(log.slips) > _MOST_LISTED:
        page.text(f"These are the first {_MOST_LISTED} of {len(log.slips)}.")


def slip_table(log: ClockLog) -> pd.DataFrame:
    slips = pd.DataFrame(log.slips)
    rate = log.sample_rate_hz
    columns = {
        "run": slips["run"],
        "from": slips["by"] + " " + slips["first"],
        "channel": slips["channel"],
        "slip (µs)": slips["delay_us"].map("{:+.1f}".format),
        **({"samples": (slips["delay_us"] * 1e-6 * rate).map("{:+.1f}".format)} if rate else {}),
        "events before": slips["events_before"],
        "events after": slips["events_after"],
    }
    return pd.DataFrame(columns)


def _add_starts(page: Page, log: ClockLog) -> None:
    usual = [np.median(sample.after, axis=0) for sample in log.samples]
    before = [np.array(sample.before) - centre for sample, centre in zip(log.samples, usual, strict=True)]
    after = [np.array(sample.after) - centre for sample, centre in zip(log.samples, usual, strict=True)]
    lane_us = max(_LEAST_LANE_US, 10 * np.ceil(0.25 * np.quantile(np.abs(np.vstack(before)), 0.98)))
    panels = {"before alignment": before, "after": after} if log.slips else {"as measured": after}
    caption = (
        f"Each channel's start less that of {log.reference}, about its usual value in the run, with the events in "
        f"their order. The grey lines are {lane_us:g} µs apart. A slip of {log.reference} moves all the others."
    )
    caption += f" Shown: {len(log.samples)} of the {log.runs} runs." if len(log.samples) < log.runs else ""
    height = 1 + len(panels) * min(0.3 + 0.55 * len(log.others), 4.5)
    with page.figure("clock_slips", caption, len(panels), 1, (9.6, height), sharex=True) as axes:
        for axis, (title, runs) in zip(axes, panels.items(), strict=True):
            _draw_lanes(axis, runs, lane_us, log.others)
            axis.set_title(title, loc="left")
        names = [literal(sample.run[-24:]) for sample in log.samples]
        axes[-1].set_xticks(np.arange(len(names)) + _FILLED / 2, names, rotation=30, ha="right")


def _draw_lanes(axis: Any, runs: list[np.ndarray], lane_us: float, channels: tuple[str, ...]) -> None:
    across = np.concatenate([place + np.linspace(0, _FILLED, len(run)) for place, run in enumerate(runs)])
    for lane, starts in enumerate(np.vstack(runs).T):
        up = np.clip(starts / lane_us, -0.5, 0.5) - lane
        axis.plot(across, up, ".", ms=2, mew=0, color=COLOURS[lane % 6], rasterized=True)
    borders = 0.5 - np.arange(len(channels) + 1)
    axis.hlines(borders, 0, len(runs), color="#d0d0d0", lw=0.6)
    axis.vlines(np.arange(1, len(runs)) - (1 - _FILLED) / 2, borders[-1], borders[0], color="#d0d0d0", lw=0.6)
    axis.set_yticks(-np.arange(len(channels)), channels)
    axis.set(xlim=(-0.03, len(runs)), ylim=(borders[-1], borders[0]), ylabel="start time")
