"""Choosing the events that a calibration is built from."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from cdms_jax import runtime
from cdms_jax.errors import listed
from cdms_jax.extraction.source import ExtractSettings, Wired, open_source
from cdms_jax.extraction.triggers import kinds_of
from cdms_jax.pulses import batch, flags
from cdms_jax.pulses.calibrating import calibrate
from cdms_jax.pulses.calibration import Calibration
from cdms_jax.pulses.sample import ENOUGH, Sample
from cdms_jax.pulses.settings import Windows

_EVENTS = 384
_MOST_SEARCHED = 8192  # for more, where those hold too few clean pulses or random triggers
_RANDOMS_WANTED = 128
_MOST_SAMPLES = 2**26  # in those events, which are all in memory at once
_MOST_FILES = 24
_RUN = 8  # events in a row

_log = logging.getLogger(__name__)


class _Events(NamedTuple):
    traces: Any
    is_random: Any


def calibration_from(inputs: Sequence[Wired], settings: ExtractSettings) -> Calibration:
    """Calibrate on events spread through the inputs, so that no one position shapes the templates."""
    with open_source(inputs[0], settings) as first:
        windows = first.windows()
    reader = _Reader(inputs[:: -(-len(inputs) // _MOST_FILES)], settings, windows)
    most = min(_EVENTS, max(2 * ENOUGH, _MOST_SAMPLES // (len(first.channels) * windows.samples)))
    nothing = _Events(np.zeros((1, len(first.channels), windows.samples), first.traces.dtype), np.zeros(1, bool))
    events = runtime.concatenated(list(reader.spread(most)) or [nothing])
    sample = _timed(events, windows)
    if more := list(_scarce_events(reader, sample, most)):
        sample = _timed(runtime.concatenated([events, *more]), windows)
    calibration = calibrate(sample, first.channels, first.sample_rate_hz, first.units)
    _warn_of_rough_templates(calibration, _live(sample))
    return calibration


class _Reader:
    """Gives physics events and random triggers a few at a time, and none twice."""

    def __init__(self, inputs: Sequence[Wired], settings: ExtractSettings, windows: Windows) -> None:
        self._inputs = inputs
        self._settings = settings
        self._windows = windows
        self._taken: set[tuple[int, int]] = set()

    def spread(self, wanted: int) -> Iterator[_Events]:
        runs = -(-wanted // (_RUN * len(self._inputs)))
        for number in range(len(self._inputs)):
            yield from self._from_input(number, runs)

    def _from_input(self, number: int, runs: int) -> Iterator[_Events]:
        with open_source(self._inputs[number], self._settings) as source:
            traces = source.traces
            step = max(1, (traces.events or 0) // (_RUN * runs)) if traces.seekable else 1
            for place, loader in itertools.islice(enumerate(traces.loaders(_RUN)), 0, runs * step, step):
                if (number, place) in self._taken:
                    continue
                self._taken.add((number, place))
                some = source.load(loader)
                kinds = kinds_of(some.columns, len(some.traces))
                chosen = kinds.physics | kinds.random
                windows = source.windows(some)
                if chosen.any() and windows.samples == self._windows.samples:
                    moved = _moved(some.traces[chosen], self._windows.trigger - windows.trigger, windows.stale)
                    yield _Events(moved, kinds.random[chosen])


def _moved(traces: np.ndarray, later: int, stale: int) -> np.ndarray:
    """Traces whose trigger lies elsewhere than the first input's, with their ends mirrored to fill the gap."""
    if not later:
        return traces
    margin = abs(later) + stale
    padded = np.pad(traces[..., stale:], ((0, 0), (0, 0), (margin, margin)), mode="reflect")
    return padded[..., abs(later) - later :][..., : traces.shape[2]]


def _scarce_events(reader: _Reader, sample: Sample, most: int) -> Iterator[_Events]:
    """Further random triggers if there are any, and clean pulses in the channels that lack them."""
    lacking = _live(sample) & (sample.clean.sum(axis=0) < ENOUGH)
    pulses_wanted = most if lacking.any() else 0
    randoms_wanted = min(_RANDOMS_WANTED, most) - sample.is_random.sum() if sample.is_random.any() else 0
    if not pulses_wanted and randoms_wanted <= 0:
        return
    size = min(most, batch.events_per_call(*sample.traces.shape[1:]))
    for events in _regrouped(reader.spread(_MOST_SEARCHED), size):
        chosen = events.is_random & (randoms_wanted > 0)
        randoms_wanted -= chosen.sum()
        if pulses_wanted > 0:
            helpful = _timed(events, sample.windows).clean[:, lacking].any(axis=1)
            pulses_wanted -= int(helpful.sum())
            chosen |= helpful
        if chosen.any():
            yield runtime.take(events, chosen)
        if max(pulses_wanted, randoms_wanted) <= 0:
            return


def _regrouped(pieces: Iterable[_Events], size: int) -> Iterator[_Events]:
    stream = iter(pieces)
    while group := list(itertools.islice(stream, max(1, size // _RUN))):
        yield runtime.concatenated(group)


def _timed(events: _Events, windows: Windows) -> Sample:
    return Sample(events.traces, batch.measure(events.traces, None, windows), events.is_random, windows)


def _live(sample: Sample) -> Bool[np.ndarray, " channel"]:
    return flags.live_channels(flags.activity(sample.timing.faults))


def _warn_of_rough_templates(calibration: Calibration, live: Bool[np.ndarray, " channel"]) -> None:
    few = np.flatnonzero(live & (calibration.pulses < ENOUGH))
    if len(few):
        _log.warning(
            "Too few clean pulses for a good template (%d are wanted) in channel %s: amplitudes are rough, or NaN "
            "where there is none. Extract more events together, or reuse a calibration.",
            ENOUGH,
            listed([f"{calibration.channels[row]} ({calibration.pulses[row]})" for row in few], 12),
        )
