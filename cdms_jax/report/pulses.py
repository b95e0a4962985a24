"""Events drawn with their baseline, crossings, fit and flags; and the channels' noise."""

from typing import Any

import numpy as np

from cdms_jax.errors import listed
from cdms_jax.extraction.preview import Preview
from cdms_jax.features import FALLING_PERCENT, RISING_PERCENT
from cdms_jax.pulses.calibration import Calibration
from cdms_jax.report.page import COLOURS, Page

_SHARES = np.array([*RISING_PERCENT, 100, *FALLING_PERCENT]) / 100
_ACROSS = 3
_COLOURS_A_SIDE = 6
_ZOOM = (-0.25, 1.5)  # the window round a pulse, in units of the time from its first crossing to its last
_MARGIN = 0.06
_TIME_LABEL = "time from the trigger (ms)"


def add_event(page: Page, event: Preview) -> None:
    shown = np.flatnonzero(event.live).tolist()
    has_pulse = bool(np.isfinite(event.crossings).any())
    dead = [name for name, live in zip(event.channels, event.live, strict=True) if not live]
    caption = (
        f"Event {event.event}: {event.flags.replace('|', ', ') or 'clean'}. "
        + (f"Dead, and not drawn: {listed(dead, 16)}. " if dead else "")
        + ("The channels' panels zoom on the pulse." if has_pulse else "No trace can be timed.")
    )
    panels = 1 + has_pulse + len(shown)
    rows = -(-panels // _ACROSS)
    with page.figure(f"event_{event.event}", caption, rows, _ACROSS, (9.6, 0.8 + 2.2 * rows)) as axes:
        _whole(axes[0], event, shown)
        if has_pulse:
            _edges(axes[1], event, shown)
        for place, row in enumerate(shown, start=1 + has_pulse):
            _trace(axes[place], event, row)
            if place + _ACROSS >= panels:
                axes[place].set(xlabel=_TIME_LABEL)
            if place % _ACROSS == 0 or row == shown[0]:
                axes[place].set(ylabel="signal (file's units)")
        for axis in axes[panels:]:
            axis.remove()
        figure = axes[0].figure
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper left", ncols=12, columnspacing=1)
        figure.legend(*axes[panels - 1].get_legend_handles_labels(), loc="outside lower center", ncols=5)


def add_noise(page: Page, calibration: Calibration, live: np.ndarray) -> None:
    frequency = np.fft.rfftfreq(calibration.template.shape[1], 1 / calibration.sample_rate_hz)[1:]
    rows = [row for row in np.flatnonzero(live).tolist() if (calibration.noise_psd[row, 1:] > 0).all()]
    if not rows:
        page.text("The file has no quiet stretch from which to take the noise spectrum.")
        return
    caption = "The noise that the amplitude fits assume: from random triggers, or else from the traces' quiet parts."
    with page.figure("noise", caption, size=(9.6, 3.6)) as (axis,):
        for row in rows:
            one_sided = 2 * calibration.noise_psd[row, 1:]
            lowest = max(np.argmax(one_sided != one_sided[0]) - 1, 0)  # short baselines say nothing below this
            axis.loglog(
                frequency[lowest:], np.sqrt(one_sided[lowest:]), lw=0.9, label=calibration.channels[row], **_style(row)
            )
        axis.set(xlabel="frequency (Hz)", ylabel="one-sided noise (file's units / √Hz)")
        axis.figure.legend(loc="outside right upper", ncols=1 + len(rows) // 16)


def _style(row: int) -> dict[str, str]:
    side, place = divmod(row, _COLOURS_A_SIDE)
    return {"color": COLOURS[place], "ls": ("-", "--", ":")[side % 3]}


def _whole(axis: Any, event: Preview, shown: list[int]) -> None:
    for row in shown:
        level = event.smooth[row] - event.baseline[row]
        axis.plot(1e3 * event.time, level, lw=0.9, label=event.channels[row], rasterized=True, **_style(row))
    axis.axvspan(*1e3 * event.baseline_window, color="#e8e8e8", zorder=0)
    axis.set(title="whole traces; baseline shaded", xlabel=_TIME_LABEL, ylabel="filtered signal")


def _edges(axis: Any, event: Preview, shown: list[int]) -> None:
    for row in shown:
        times = 1e6 * event.crossings[row, : len(RISING_PERCENT) + 1]
        axis.plot(times, _SHARES[: len(times)], marker="o", ms=2, lw=1, **_style(row))
    axis.set(title="leading edges", xlabel="time from the trigger (µs)", ylabel="share of the peak")


def _trace(axis: Any, event: Preview, row: int) -> None:
    near = _zoomed(event)
    time = 1e3 * event.time[near]
    levels = event.baseline[row] + _SHARES * event.height[row]
    axis.plot(time, event.raw[row, near], color="#c4c4c4", lw=0.5, label="trace")
    axis.plot(time, event.smooth[row, near], color=COLOURS[0], lw=1, label="filtered")
    axis.plot(time, event.fit[row, near], "--", color=COLOURS[2], lw=1, label="template fit")
    axis.axhline(event.baseline[row], color="black", lw=0.6, label="baseline")
    axis.plot(1e3 * event.crossings[row], levels, "o", ms=2.5, color=COLOURS[3], label="crossings")
    axis.set(title=event.channels[row])
    values = event.raw[row, near]
    if np.isfinite(values).all() and (span := np.ptp(values)):
        axis.set_ylim(values.min() - _MARGIN * span, values.max() + _MARGIN * span)


def _zoomed(event: Preview) -> np.ndarray:
    """The samples round the pulse. Without one, all from the baseline on: stale samples would set the scale."""
    crossings = event.crossings[np.isfinite(event.crossings)]
    settled = event.time >= event.baseline_window[0]
    if not len(crossings) or not np.ptp(crossings):
        return settled
    start, stop = crossings.min() + np.ptp(crossings) * np.array(_ZOOM)
    return settled & (event.time >= start) & (event.time <= stop)
