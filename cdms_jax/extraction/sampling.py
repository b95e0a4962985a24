"""Choosing the events that a calibration is built from."""

import itertools
import logging
from collections.abc import Iterator, Sequence

import numpy as np

from cdms_jax.errors import listed
from cdms_jax.extraction.source import ExtractSettings, Input, open_source
from cdms_jax.pulses import batch
from cdms_jax.pulses.calibration import ENOUGH_PULSES, Calibration, calibrate

_EVENTS = (384, 8192)  # the second only where the first has too few clean pulses
_MOST_FILES = 24
_RUN = 8  # events in a row

_log = logging.getLogger(__name__)


def calibration_from(inputs: Sequence[Input], settings: ExtractSettings) -> Calibration:
    """Calibrate on events spread through the inputs, so that no one position shapes the templates."""
    with open_source(inputs[0], settings) as first:
        channels, rate, windows = first.channels, first.sample_rate_hz, first.windows()
    chosen = inputs[:: -(-len(inputs) // _MOST_FILES)]
    size = batch.events_per_call(len(channels), windows.samples)

    def events(wanted: int) -> Iterator[np.ndarray]:
        runs = -(-wanted // (_RUN * len(chosen)))
        for item in chosen:
            with open_source(item, settings) as source:
                order = [source.channels.index(name) for name in channels]
                step = max(1, (source.traces.events or 0) // (_RUN * runs)) if source.traces.seekable else 1
                for loader in itertools.islice(source.traces.loaders(_RUN), 0, runs * step, step):
                    if source.windows(some := source.load(loader)) == windows:
                        yield from some.traces[:, order]

    def batches(wanted: int) -> Iterator[np.ndarray]:
        stream = events(wanted)
        while some := list(itertools.islice(stream, min(size, 1024))):
            yield np.stack(some)

    for wanted in _EVENTS:
        calibration, live = calibrate(batches(wanted), channels, rate, windows)
        few = live & (calibration.pulses < ENOUGH_PULSES)
        if not few.any():
            return calibration
    counts = [f"{name} ({count})" for name, count in zip(np.array(channels)[few], calibration.pulses[few], strict=True)]
    _log.warning(
        "Too few clean pulses for a good template (%d are wanted) in channel %s: amplitudes are rough, or NaN "
        "where there is none. Extract more events together, or reuse a calibration.",
        ENOUGH_PULSES,
        listed(counts, 12),
    )
    return calibration
