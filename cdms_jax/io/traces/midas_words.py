"""What the two digitiser formats inside MIDAS banks share."""

import struct
from collections.abc import Callable
from typing import NamedTuple

from cdms_jax.errors import CdmsError

COUNT = 0x0FFFFFFF  # the bits of a word that follow its mark
SAMPLE_BYTES = 2
_WORD_BYTES = 4


class Layout(NamedTuple):
    """How one trace is stored. In the parts before and after the pulse, each value is the mean of `step` samples."""

    during: int
    sample_rate_hz: float
    before: int = 0
    after: int = 0
    step: int = 1
    trigger_offset: int = 0  # from the start of the middle part

    @property
    def stored(self) -> int:
        return self.before + self.during + self.after

    @property
    def samples(self) -> int:
        return (self.before + self.after) * self.step + self.during

    @property
    def pretrigger_samples(self) -> int | None:
        return (self.before * self.step + self.trigger_offset) or None


class Trigger(NamedTuple):
    """One detector's share of a trigger."""

    traces: dict[int, memoryview]  # the phonon channels, by port
    layout: Layout
    trigger_type: int
    time: int
    number: int | None = None
    detector: int = 0
    detector_type: int | None = None  # RevC states none
    stale: bool = False  # a RevC board had lost its samples


class Words:
    """Reads a bank from front to back. Asking for more than it holds raises EOFError."""

    def __init__(self, bank: memoryview) -> None:
        self.bank = bank
        self.at = 0

    def skip(self, size: int) -> int:
        start = self.at
        self.at += size
        if self.at > len(self.bank):
            raise EOFError
        return start

    def take(self, count: int) -> tuple[int, ...]:
        return struct.unpack_from(f"<{count}I", self.bank, self.skip(_WORD_BYTES * count))

    def next_mark(self) -> int | None:
        last_byte = self.at + _WORD_BYTES - 1
        return self.bank[last_byte] >> 4 if last_byte < len(self.bank) else None


class Channel(NamedTuple):
    number: int
    is_phonon: bool
    layout: Layout


class Readout(NamedTuple):
    """A board's phonon channels."""

    traces: dict[int, memoryview]  # by channel number
    layouts: frozenset[Layout]


class _Block(NamedTuple):
    """A board's channels, each a header and then its samples."""

    headers: struct.Struct
    expected: tuple[bytes, ...]
    spans: list[tuple[int, int, int]]  # each phonon channel's number, first byte and end
    layouts: frozenset[Layout]


class Boards:
    """Reads boards' channels. Their headers recur at every trigger, so one comparison mostly stands in for parsing."""

    def __init__(self, read_header: Callable[[Words, int], Channel]) -> None:
        self._read_header = read_header
        self._latest: dict[int, _Block] = {}

    def read(self, words: Words, board: int, channels: int) -> Readout:
        rest = words.bank[words.at :]
        block = self._latest.get(board)
        if block is None or not _recurs(block, rest, channels):
            block = self._latest[board] = self._parse(Words(rest), channels)
        words.skip(block.headers.size)
        return Readout({number: rest[start:end] for number, start, end in block.spans}, block.layouts)

    def _parse(self, words: Words, channels: int) -> _Block:
        pattern = "<"
        spans = []
        layouts = set()
        for place in range(channels):
            header_start = words.at
            channel = self._read_header(words, place)
            size = SAMPLE_BYTES * channel.layout.stored
            start = words.skip(size + -size % _WORD_BYTES)
            pattern += f"{start - header_start}s{words.at - start}x"
            if channel.is_phonon:
                spans.append((channel.number, start, start + size))
                layouts.add(channel.layout)
        headers = struct.Struct(pattern)
        return _Block(headers, headers.unpack_from(words.bank), spans, frozenset(layouts))


def _recurs(block: _Block, rest: memoryview, channels: int) -> bool:
    fits = len(block.expected) == channels and block.headers.size <= len(rest)
    return fits and block.headers.unpack_from(rest) == block.expected


def require_mark(word: int, nibble: int, what: str) -> None:
    if word >> 28 != nibble:
        raise CdmsError(f"is damaged: {what} starts with {word:#010x}, not with the digit {nibble:X}.")
