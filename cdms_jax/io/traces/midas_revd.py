"""Records of the RevD digitiser, in format version 8."""

from collections.abc import Iterator

import numpy as np

from cdms_jax.errors import require
from cdms_jax.io.traces.base import MOST_CHANNELS, MOST_EVENT_SAMPLES, ReadSettings, check_shape
from cdms_jax.io.traces.midas_words import Event, Words, require_mark

_VERSION = 8
_COUNT = 0x0FFFFFFF
_PRIMITIVE_BYTES = 28


def events(first_word: int, words: Words, settings: ReadSettings) -> Iterator[Event]:
    """One event for each trigger that read the chosen detector, in order of detector, board and channel."""
    version = (first_word >> 12) & 0xFFFF
    require(version == _VERSION, f"has RevD format version {version}; only version {_VERSION} can be read.")
    for _ in range(first_word & 0xFFF):
        header = words.take(8)
        require_mark(header[0], 0x5, "a trigger")
        words.skip(_PRIMITIVE_BYTES * (words.take(2)[0] & _COUNT))
        found = {}
        for _ in range(words.take(1)[0] & _COUNT):
            board, *_, channels = words.take(8)
            detector = (board >> 2) & 0xFF
            for _ in range(channels & _COUNT):
                channel, *layout = words.take(5)
                samples = words.samples(sum(layout[:3]))
                if channel & 1 and settings.detector_id in (None, detector):
                    found[detector, board & 3, (channel >> 2) & 0xF] = (samples, (*layout, (channel & _COUNT) >> 6))
                require(len(found) <= MOST_CHANNELS, f"has an event beyond the limit of {MOST_CHANNELS} channels.")
        _skip_auxiliary_unit(words)
        if found:
            yield _event(found, time=header[4])


def _event(found: dict, time: int) -> Event:
    detectors = sorted({key[0] for key in found})
    require(len(detectors) == 1, f"holds the detectors {detectors}. Choose one with traces.detector_id.")
    layouts = {layout for _, layout in found.values()}
    require(len(layouts) == 1, "has an event whose channels differ in length, sample rate or trigger.")
    before, during, after, rates, offset = layouts.pop()
    rate_khz, step = rates >> 16, max(1, rates & 0xFFFF)
    require(rate_khz, "is damaged: a channel has a sample rate of zero.")
    length = (before + after) * step + during
    if length * len(found) > MOST_EVENT_SAMPLES:
        check_shape(len(found), length)
    inputs = tuple(sorted(found))
    traces = [found[key][0] for key in inputs]
    if before + after:
        # Away from the pulse each stored sample is the mean of `step`, and stands at their centre.
        widths = np.repeat([step, 1, step], [before, during, after])
        centres = np.cumsum(widths) - (widths + 1) / 2
        traces = [np.interp(np.arange(length), centres, trace).round().astype(np.uint16) for trace in traces]
    return Event(traces, inputs, rate_khz * 1e3, (before * step + offset) or None, time)


def _skip_auxiliary_unit(words: Words) -> None:
    words.skip(_PRIMITIVE_BYTES * (words.take(2)[0] & 0x07FFFFFF))
    for _ in range(words.take(1)[0] & _COUNT):
        for _ in range(words.take(6)[-1] & _COUNT):
            words.skip(2 * words.take(3)[1])
