"""Events drawn with their baseline, crossings, fit and flags."""

from typing import Any

import numpy as np

from cdms_jax.extraction.preview import Preview
from cdms_jax.features import FALLING_PERCENT, RISING_PERCENT
from cdms_jax.report.page import COLOURS, Page

_SHARES = np.array([*RISING_PERCENT, 100, *FALLING_PERCENT]) / 100
_ACROSS = 3


def add_event(page: Page, event: Preview) -> None:
    shown = [row for row, trace in enumerate(event.raw) if np.ptp(trace) != 0] or [0]
    rows = -(-(len(shown) + 1) // _ACROSS)
    caption = (
        f"Event {event.event}: {event.flags.replace('|', ', ') or 'clean'}. "
        "The last panel has each channel's leading edge, scaled to its peak."
    )
    with page.figure(f"event_{event.event}", caption, rows, _ACROSS, (9.6, 0.4 + 2.4 * rows)) as axes:
        for axis, row in zip(axes, shown, strict=False):
            _trace(axis, event, row)
        _edges(axes[len(shown)], event, shown)
        for axis in axes[len(shown) + 1 :]:
            axis.remove()
        axes[0].figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)


def _trace(axis: Any, event: Preview, row: int) -> None:
    time, baseline = 1e3 * event.time, event.baseline[row]
    axis.plot(time, event.raw[row], color="#c4c4c4", lw=0.5, label="trace", rasterized=True)
    axis.plot(time, event.smooth[row], color=COLOURS[0], lw=1, label="filtered")
    axis.plot(time, event.fit[row], "--", color=COLOURS[2], lw=1, label="template fit")
    axis.plot(1e3 * event.baseline_window, [baseline] * 2, color="black", lw=2, label="baseline")
    axis.plot(
        1e3 * event.crossings[row],
        baseline + _SHARES * event.height[row],
        "o",
        ms=2.5,
        color=COLOURS[3],
        label="crossings",
    )
    axis.set(title=event.channels[row], xlabel="time from the trigger (ms)", ylabel="signal (file's units)")
    if np.isfinite(settled := event.raw[row, event.time >= event.baseline_window[0]]).all() and (
        span := np.ptp(settled)
    ):
        axis.set_ylim(settled.min() - 0.05 * span, settled.max() + 0.05 * span)  # stale samples would set the scale


def _edges(axis: Any, event: Preview, shown: list[int]) -> None:
    rising = 1e6 * event.crossings[shown, : len(RISING_PERCENT) + 1]
    for row, times in zip(shown, rising, strict=True):
        axis.plot(times, _SHARES[: len(times)], "o-", ms=2.5, lw=1, label=event.channels[row])
    axis.set(title="leading edges", xlabel="time from the trigger (µs)", ylabel="share of the peak")
    axis.legend(ncols=1 + len(shown) // 7, fontsize=7, loc="lower right")
