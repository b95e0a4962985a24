"""Records of the RevD digitiser, in format versions 4 to 8.

Versions 4 and 8 are published. They differ in the auxiliary unit's block and in how the slow part of a trace is
described, so in the versions between those two things are read off the record itself.
"""

import functools
from collections.abc import Iterator

from cdms_jax.errors import CdmsError, require
from cdms_jax.io.traces.base import MOST_CHANNELS
from cdms_jax.io.traces.midas_words import (
    COUNT,
    SAMPLE_BYTES,
    Boards,
    Channel,
    Layout,
    Readout,
    Trigger,
    Words,
    require_mark,
)

_PORTS_A_BOARD = 16
_OLDEST = 4
_NEWEST = 8
_PRIMITIVE_BYTES = 28
_AUXILIARY_MARK = 0xA


class RevD:
    """Given a detector, it leaves the traces of all others out."""

    def __init__(self, detector_id: int | None) -> None:
        self._detector_id = detector_id
        versions = range(_OLDEST, _NEWEST + 1)
        self._boards = {version: Boards(functools.partial(_channel, version)) for version in versions}

    def triggers(self, first_word: int, words: Words, time: int) -> Iterator[Trigger]:
        """One for each detector whose phonon channels a trigger read."""
        version = (first_word >> 12) & 0xFFFF
        if version not in self._boards:
            raise CdmsError(f"has RevD format version {version}; only {_OLDEST} to {_NEWEST} can be read.")
        for _ in range(first_word & 0xFFF):
            start, _, number, kind, stamp, _, _, _, primitives, _ = words.take(10)
            require_mark(start, 0x5, "a trigger")
            words.skip(_PRIMITIVE_BYTES * (primitives & COUNT))
            found = _detectors(self._boards[version], words)
            if version == _NEWEST or words.next_mark() == _AUXILIARY_MARK:
                _skip_auxiliary_unit(words)
            for (detector, detector_type), boards in found.items():
                traces, layout = _joined(boards if self._detector_id in (None, detector) else {})
                yield Trigger(traces, layout, kind & 0xF, stamp or time, number, detector, detector_type)


def _detectors(boards: Boards, words: Words) -> dict[tuple[int, int], dict[int, Readout]]:
    """What each board read, under its detector's number and type."""
    found: dict[tuple[int, int], dict[int, Readout]] = {}
    for _ in range(words.take(1)[0] & COUNT):
        board, *_, channels = words.take(8)
        require_mark(board, 0x2, "a detector")
        require(channels & COUNT <= MOST_CHANNELS, "has an event beyond the limit on channels.")
        readout = boards.read(words, board & 0x3FF, channels & COUNT)
        if readout.traces:
            found.setdefault(((board >> 2) & 0xFF, (board & COUNT) >> 10), {})[board & 0x3] = readout
    return found


def _joined(boards: dict[int, Readout]) -> tuple[dict[int, memoryview], Layout]:
    """A detector's second board either goes on with the first one's channel numbers, or starts them again."""
    traces: dict[int, memoryview] = {}
    layouts: set[Layout] = set()
    for board, readout in sorted(boards.items()):
        offset = _PORTS_A_BOARD * board if traces.keys() & readout.traces.keys() else 0
        traces.update((offset + number, samples) for number, samples in readout.traces.items() if samples)
        layouts.update(layout for layout in readout.layouts if layout.stored)
    require(len(layouts) <= 1, "has an event whose channels differ in length, sample rate or trigger.")
    return traces, layouts.pop() if layouts else Layout(0, 0.0)


def _channel(version: int, words: Words, place: int) -> Channel:
    header, before, during, after, rates = words.take(5)
    require_mark(header, 0x1, "a channel")
    rate_khz = rates >> 16
    is_phonon = bool(header & 1)
    require(rate_khz or not is_phonon or not during, "is damaged: a channel has a sample rate of zero.")
    step = _step(version, rate_khz, rates & 0xFFFF) if before + after else 1
    layout = Layout(during, 1e3 * rate_khz, before, after, step, trigger_offset=(header & COUNT) >> 6)
    return Channel((header >> 2) & 0xF, is_phonon, layout)


def _step(version: int, rate_khz: int, slow: int) -> int:
    """Version 4 gives the slow part's rate in kHz, such as 39, and version 8 its factor, such as 16."""
    is_factor = version == _NEWEST or (version > _OLDEST and slow.bit_count() == 1)
    return max(1, slow if is_factor or not slow else round(rate_khz / slow))


def _skip_auxiliary_unit(words: Words) -> None:
    words.skip(_PRIMITIVE_BYTES * (words.take(2)[0] & 0x07FFFFFF))
    for _ in range(words.take(1)[0] & COUNT):
        for _ in range(words.take(6)[-1] & COUNT):
            samples = words.take(3)[1]
            words.skip(SAMPLE_BYTES * (samples + samples % 2))
