"""What the two digitiser formats inside MIDAS banks share."""

import struct
from typing import NamedTuple

import numpy as np

from cdms_jax.errors import require


class Event(NamedTuple):
    traces: list[np.ndarray]  # the phonon channels, all of one length
    inputs: tuple  # where each came from
    sample_rate_hz: float
    pretrigger_samples: int | None = None
    time: float | None = None


class Words:
    """Reads a bank from front to back. Asking for more than it holds raises EOFError."""

    def __init__(self, bank: memoryview) -> None:
        self._bank, self._at = bank, 0

    def skip(self, size: int) -> int:
        start, self._at = self._at, self._at + size
        if self._at > len(self._bank):
            raise EOFError
        return start

    def take(self, count: int) -> tuple[int, ...]:
        return struct.unpack_from(f"<{count}I", self._bank, self.skip(4 * count))

    def samples(self, count: int) -> np.ndarray:
        return np.frombuffer(self._bank, "<u2", count, self.skip(2 * count))


def require_mark(word: int, nibble: int, what: str) -> None:
    require(word >> 28 == nibble, f"is damaged: {what} starts with {word:#010x}, not with the digit {nibble:X}.")
