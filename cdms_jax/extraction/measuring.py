"""The pass over one input's traces. Results go to a journal, which keeps memory flat and allows resuming."""

import functools
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from cdms_jax import progress, runtime
from cdms_jax.errors import require
from cdms_jax.extraction.source import Source
from cdms_jax.extraction.triggers import Kinds, kinds_of
from cdms_jax.features import FIT_QUANTITIES
from cdms_jax.io.journal import Journal
from cdms_jax.io.traces.base import PER_EVENT, Loader
from cdms_jax.pulses import batch, flags, polarity
from cdms_jax.pulses.calibration import Calibration
from cdms_jax.pulses.event import Filters, Measurement
from cdms_jax.pulses.settings import Windows

_EVENTS_A_PART = 8192
_MOST_FILTERS = 8


class Part(NamedTuple):
    measured: Measurement
    labels: Any  # (event, len(PER_EVENT)); NaN where the file has none
    is_random: Any


class Summary(NamedTuple):
    parts: Any
    batch_size: Any
    activity: Any  # see flags.activity
    notes: Any


_NO_PART = Part(Measurement(*[None] * len(Measurement._fields)), None, None)
_NO_SUMMARY = Summary(0, 0, 0, "")


def finished(journal: Journal, key: str) -> Summary | None:
    summary = journal.get(key, _NO_SUMMARY)
    return summary if summary.parts else None


def measure_source(source: Source, calibration: Calibration | None, journal: Journal, key: str) -> Summary:
    """Measure whatever the journal still lacks."""
    if summary := finished(journal, key):
        return summary
    size = batch.events_per_call(len(source.channels), source.traces.samples)
    batches_a_part = max(1, _EVENTS_A_PART // size)
    activities = []
    with progress.task(f"Extracting {source.name[-40:]}", source.traces.events) as advance:

        def note(part: Part) -> None:
            activities.append(flags.activity(part.measured.faults))

        while (part := journal.get(_part_name(key, size, len(activities)), _NO_PART)) is not _NO_PART:
            note(part)
            advance(len(part.labels))
        loaders = itertools.islice(source.traces.loaders(size), len(activities) * batches_a_part, None)
        results = runtime.in_threads(_Measurer(source, calibration, advance), loaders)
        while group := list(itertools.islice(results, batches_a_part)):
            part = runtime.concatenated(group) if len(group) > 1 else group[0]
            journal.put(_part_name(key, size, len(activities)), part)
            note(part)
    summary = Summary(len(activities), size, sum(activities), " ".join(source.traces.notes.values()))
    journal.put(key, summary)
    return summary


class _Measurer:
    """Measures one batch of a source. Any thread may call it."""

    def __init__(self, source: Source, calibration: Calibration | None, advance: Callable[[int], None]) -> None:
        self._source = source
        self._calibration = calibration
        self._advance = advance
        self._basis = calibration.basis if calibration else None
        self._designed = functools.lru_cache(_MOST_FILTERS)(self._design)
        self._designing = threading.Lock()

    def __call__(self, loader: Loader) -> Part:
        some = self._source.load(loader)
        events = len(some.traces)
        windows = self._source.windows(some)
        kinds = kinds_of(some.columns, events)
        measured = self._measured(some.traces, kinds, windows)
        self._advance(events)
        absent = np.full(events, np.nan)
        labels = np.stack([some.columns.get(name, absent) for name in PER_EVENT], axis=1, dtype=float)
        return Part(self._filled(measured), labels, kinds.random)

    def _measured(self, traces: np.ndarray, kinds: Kinds, windows: Windows) -> Measurement:
        """Again, if channels have been inverted since the calibration, or have died."""
        filters = self._filters(windows, ())
        measured = batch.measure(traces, filters, windows, kinds.random)
        if filters is None:
            return measured
        expected = np.asarray(filters.polarity)
        for inverted in polarity.suspects(measured, kinds.physics, expected):
            other = filters._replace(polarity=jax.device_put(np.where(inverted, -expected, expected)))
            trial = batch.measure(traces, other, windows, kinds.random)
            if polarity.fits_better(trial, measured, kinds.physics):
                measured, filters = trial, other
        if (dead := self._newly_dead(measured)) and (without := self._filters(windows, dead)):
            measured = batch.measure(traces, without._replace(polarity=filters.polarity), windows, kinds.random)
        return measured

    def _filters(self, windows: Windows, dead: tuple[str, ...]) -> Filters | None:
        with self._designing:  # or every thread would design the first ones
            return self._designed(windows, dead)

    def _design(self, windows: Windows, dead: tuple[str, ...]) -> Filters | None:
        return self._calibration.filters(self._source.channels, windows, dead) if self._calibration else None

    def _newly_dead(self, measured: Measurement) -> tuple[str, ...]:
        """The channels that were fitted with the others, but have died since the calibration."""
        if self._basis is None:
            return ()
        live = flags.live_channels(flags.activity(measured.faults))
        return tuple(name for name in itertools.compress(self._source.channels, ~live) if name in self._basis.channels)

    def _filled(self, measured: Measurement) -> Measurement:
        """With NaN for the fits that were not made, so that all batches can be joined and stored."""
        events, channels = measured.peak.shape
        shapes = {
            "fit": (events, channels, len(FIT_QUANTITIES) if self._calibration else 0),
            "amplitudes": (events, channels, self._basis.count if self._basis else 0),
        }
        lacking = [name for name, values in measured._asdict().items() if values is None]
        return measured._replace(**{name: np.full(shapes.get(name, events), np.nan, np.float32) for name in lacking})


def _part_name(key: str, batch_size: int, number: int) -> str:
    return f"{key}-{batch_size}-{number}"


def parts(journal: Journal, key: str, summary: Summary) -> Iterator[Part]:
    for number in range(summary.parts):
        part = journal.get(_part_name(key, summary.batch_size, number), _NO_PART)
        require(part is not _NO_PART, f"{journal.folder}: this record of unfinished work is damaged. Delete it.")
        yield part
