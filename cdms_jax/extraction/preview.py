"""Single events with all that was measured on them, for drawing."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from cdms_jax import runtime
from cdms_jax.errors import require
from cdms_jax.extraction.source import Source
from cdms_jax.io.traces import Batch
from cdms_jax.pulses import batch, flags
from cdms_jax.pulses.calibration import Calibration
from cdms_jax.pulses.filters import smoothed


class Preview(NamedTuple):
    """Arrays have a leading channel axis, and times are seconds from the trigger."""

    event: int
    channels: tuple[str, ...]
    flags: str
    time: np.ndarray
    raw: np.ndarray
    smooth: np.ndarray
    baseline: np.ndarray
    baseline_window: np.ndarray
    crossings: np.ndarray
    height: np.ndarray
    fit: np.ndarray  # the template as fitted, on the baseline; NaN where the trace is faulty


def previews(source: Source, calibration: Calibration | None, events: Sequence[int]) -> list[Preview]:
    found, start = {}, 0
    for loader in source.traces.loaders(1):
        if start in events:
            found[start] = _preview(source, calibration, source.load(loader), start)
        start += 1
        if len(found) == len(set(events)):
            break
    require(len(found) == len(set(events)), f"{source.name}: has events 0 to {start - 1} only.")
    return [found[event] for event in events]


def _preview(source: Source, calibration: Calibration | None, one: Batch, event: int) -> Preview:
    windows, raw = source.windows(one), one.traces[0].astype(np.float64)
    measured = batch.measure(
        one.traces, calibration.filters(source.channels, windows) if calibration else None, windows
    )
    verdict = flags.verdicts(measured.faults) * flags.live_channels(flags.activity(measured.faults))
    peak, times, height, _, fit, *_ = runtime.take(measured, 0)
    baseline, samples = raw[:, slice(*windows.baseline)].mean(axis=1), np.arange(windows.samples)
    smooth = jax.vmap(lambda trace: smoothed(trace, windows))(np.float32(raw - baseline[:, None]))
    curves = np.full(raw.shape, np.nan)
    for row, template in enumerate(calibration.templates(source.channels, windows) if calibration else ()):
        if not verdict[0, row] and height[row] and np.isfinite(fit[row, 0]):
            curves[row] = baseline[row] + np.sign(height[row]) * fit[row, 0] * np.roll(template, int(fit[row, 2]))

    def seconds(sample: np.ndarray) -> np.ndarray:
        return (sample - windows.trigger) / source.sample_rate_hz

    return Preview(
        event,
        source.channels,
        flags.describe(verdict, source.channels)[0],
        seconds(samples),
        raw,
        np.asarray(smooth) + baseline[:, None],
        baseline,
        seconds(np.array(windows.baseline)),
        seconds(peak[:, None] + times),
        height,
        curves,
    )
