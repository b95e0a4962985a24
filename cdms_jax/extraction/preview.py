"""A first look at an input: what it holds, and single events with all that was measured on them."""

import functools
import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from cdms_jax import runtime
from cdms_jax.errors import require
from cdms_jax.extraction.columns import is_timed
from cdms_jax.extraction.identity import trigger_flags
from cdms_jax.extraction.source import Source
from cdms_jax.extraction.triggers import kinds_of
from cdms_jax.io.traces import Batch
from cdms_jax.io.traces.base import PER_EVENT
from cdms_jax.pulses import batch, flags
from cdms_jax.pulses.calibration import Calibration
from cdms_jax.pulses.filters import smoothed
from cdms_jax.pulses.settings import Windows

_JUDGED_EVENTS = 64
_MOST_SEARCHED = 4096  # since a run may begin with random triggers
_RUN = 16


class Overview(NamedTuple):
    events: int
    trigger_types: Counter[int]
    not_read_out: int
    columns: tuple[str, ...]  # that the file has for each event
    judged: int  # the first physics events, on which the rest is based
    live: Bool[np.ndarray, " channel"]
    flags: list[str]
    first_clean: int | None


class Preview(NamedTuple):
    """Times are seconds from the trigger."""

    event: int
    channels: tuple[str, ...]
    live: Bool[np.ndarray, " channel"]
    flags: str
    time: Float[np.ndarray, " sample"]
    raw: Float[np.ndarray, "channel sample"]
    smooth: Float[np.ndarray, "channel sample"]
    baseline: Float[np.ndarray, " channel"]
    baseline_window: Float[np.ndarray, " 2"]
    crossings: Float[np.ndarray, "channel level"]  # NaN where a trace has no pulse that can be timed
    height: Float[np.ndarray, " channel"]
    fit: Float[np.ndarray, "channel sample"]  # the template as fitted, and filtered like `smooth`


def overview(source: Source) -> Overview:
    events = 0
    not_read_out = 0
    trigger_types = Counter[int]()
    columns: dict[str, None] = {}
    for count, stated in source.traces.index():
        events += count
        not_read_out += int(np.sum(stated.get("read_out", 1) == 0))
        trigger_types.update(int(kind) for kind in stated.get("trigger_type", ()) if np.isfinite(kind))
        columns |= {name: None for name, values in stated.items() if name != "read_out" and np.isfinite(values).any()}
    numbers, faults = _first_physics_events(source)
    live = flags.live_channels(flags.activity(faults))
    texts = flags.describe(flags.verdicts(faults) * live, source.channels).tolist() if numbers else []
    first_clean = next((number for number, text in zip(numbers, texts, strict=True) if not text), None)
    return Overview(events, trigger_types, not_read_out, tuple(columns), len(numbers), live, texts, first_clean)


def _first_physics_events(source: Source) -> tuple[list[int], np.ndarray]:
    """Their rows in the file, and their faults."""
    numbers: list[int] = []
    faults = [np.zeros((0, len(source.channels)), np.int32)]
    start = 0
    for loader in itertools.islice(source.traces.loaders(_RUN), _MOST_SEARCHED // _RUN):
        some = source.load(loader)
        rows = np.flatnonzero(kinds_of(some.columns, len(some.traces)).physics)
        if len(rows):
            numbers += (start + rows).tolist()
            faults.append(batch.measure(some.traces, None, source.windows(some)).faults[rows])
        start += len(some.traces)
        if len(numbers) >= _JUDGED_EVENTS:
            break
    return numbers, np.concatenate(faults)


def previews(
    source: Source, calibration: Calibration | None, events: Sequence[int], live: np.ndarray | None = None
) -> list[Preview]:
    """Without `live`, a channel counts as dead where its trace is flat."""
    found = {}
    count = 0
    for count, loader in enumerate(source.traces.loaders(1), 1):
        if count - 1 in events:
            found[count - 1] = _preview(source, calibration, source.load(loader), count - 1, live)
        if len(found) == len(set(events)):
            break
    require(len(found) == len(set(events)), f"{source.name}: has events 0 to {count - 1} only.")
    return [found[event] for event in events]


def _preview(
    source: Source, calibration: Calibration | None, one: Batch, event: int, live: np.ndarray | None
) -> Preview:
    windows = source.windows(one)
    is_random = kinds_of(one.columns, 1).random
    filters = calibration.filters(source.channels, windows) if calibration else None
    measured = batch.measure(one.traces, filters, windows, is_random)
    live = flags.live_channels(flags.activity(measured.faults)) if live is None else live
    verdict = flags.verdicts(measured.faults) * live
    stated = np.array([[one.columns.get(name, [np.nan])[0] for name in PER_EVENT]], float)
    timed = is_timed(measured.faults, live)[0]

    own = runtime.take(measured, 0)
    raw = one.traces[0].astype(np.float64)
    baseline = raw[:, slice(*windows.baseline)].mean(axis=1)
    fit = _fitted(own.fit, calibration, source.channels, windows) if calibration else np.full(raw.shape, np.nan)
    fit[~timed] = np.nan

    def filtered(levelled: np.ndarray) -> np.ndarray:
        return np.asarray(_smoothed_channels(np.float32(levelled), windows)) + baseline[:, None]

    def seconds(sample: np.ndarray) -> np.ndarray:
        return (sample - windows.trigger) / source.sample_rate_hz

    return Preview(
        event=event,
        channels=source.channels,
        live=live,
        flags=trigger_flags(stated, flags.describe(verdict, source.channels))[0],
        time=seconds(np.arange(windows.samples)),
        raw=raw,
        smooth=filtered(raw - baseline[:, None]),
        baseline=baseline,
        baseline_window=seconds(np.array(windows.baseline)),
        crossings=np.where(timed[:, None], seconds(own.peak[:, None] + own.times), np.nan),
        height=own.height,
        fit=filtered(fit),
    )


@functools.partial(jax.jit, static_argnames="windows")
def _smoothed_channels(traces: Any, windows: Windows) -> jax.Array:
    return jax.vmap(functools.partial(smoothed, windows=windows))(traces)


def _fitted(
    fit: Float[np.ndarray, "channel quantity"], calibration: Calibration, channels: tuple[str, ...], windows: Windows
) -> Float[np.ndarray, "channel sample"]:
    polarities = dict(zip(calibration.channels, calibration.polarity, strict=True))
    curves = calibration.templates(channels, windows)
    for row, (amplitude, _, delay, _) in enumerate(fit):
        curves[row] = polarities.get(channels[row], 1) * amplitude * np.roll(curves[row], int(np.nan_to_num(delay)))
    return curves
