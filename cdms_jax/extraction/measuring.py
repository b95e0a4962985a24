"""The pass over one input's traces. Results go to a journal, which keeps memory flat and allows resuming."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cdms_jax import progress, runtime
from cdms_jax.errors import require
from cdms_jax.extraction.source import Source
from cdms_jax.io.journal import Journal
from cdms_jax.io.traces.base import PER_EVENT, Loader
from cdms_jax.pulses import batch, flags
from cdms_jax.pulses.batch import Measurement
from cdms_jax.pulses.calibration import Calibration

_EVENTS_A_PART = 8192


class Part(NamedTuple):
    measured: Measurement
    labels: Any  # (event, len(PER_EVENT)); NaN where the file has none


class Summary(NamedTuple):
    parts: Any
    batch_size: Any
    activity: Any  # see flags.activity
    notes: Any


_NO_PART = Part(Measurement(*[None] * len(Measurement._fields)), None)
_NO_SUMMARY = Summary(0, 0, 0, "")


def finished(journal: Journal, key: str) -> Summary | None:
    summary = journal.get(key, _NO_SUMMARY)
    return summary if summary.parts else None


def measure_source(source: Source, calibration: Calibration | None, journal: Journal, key: str) -> Summary:
    """Measure whatever the journal still lacks."""
    if summary := finished(journal, key):
        return summary
    size = batch.events_per_call(len(source.channels), source.traces.samples)
    batches_a_part = -(-_EVENTS_A_PART // size)
    filters_for = functools.cache(
        lambda windows: calibration.filters(source.channels, windows) if calibration else None
    )

    def measure(loader: Loader) -> Part:
        some = source.load(loader)
        windows, absent = source.windows(some), np.full(len(some.traces), np.nan)
        measured = batch.measure(some.traces, filters_for(windows), windows)
        advance(len(absent))
        return Part(measured, np.stack([some.columns.get(name, absent) for name in PER_EVENT], axis=1, dtype=float))

    activity = np.zeros((4, len(source.channels)), np.int64)
    with progress.task(f"Extracting {source.name[-40:]}", source.traces.events) as advance:
        count = 0
        while (part := journal.get(f"{key}-{size}-{count}", _NO_PART)) is not _NO_PART:
            activity, count = activity + flags.activity(part.measured.faults), count + 1
            advance(len(part.labels))
        results = runtime.in_threads(
            measure, itertools.islice(source.traces.loaders(size), count * batches_a_part, None)
        )
        while group := list(itertools.islice(results, batches_a_part)):
            part = runtime.concatenated(group)
            journal.put(f"{key}-{size}-{count}", part)
            activity, count = activity + flags.activity(part.measured.faults), count + 1
    summary = Summary(count, size, activity, " ".join(source.traces.notes.values()))
    journal.put(key, summary)
    return summary


def parts(journal: Journal, key: str, summary: Summary) -> Iterator[Part]:
    for number in range(summary.parts):
        part = journal.get(f"{key}-{summary.batch_size}-{number}", _NO_PART)
        require(part is not _NO_PART, f"{journal.folder}: this record of unfinished work is damaged. Delete it.")
        yield part
