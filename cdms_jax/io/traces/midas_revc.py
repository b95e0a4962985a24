"""Records of the RevC digitiser: one for each board and trigger."""

from collections.abc import Iterator

import numpy as np

from cdms_jax.errors import require
from cdms_jax.io.traces.base import FEWEST_SAMPLES, MOST_CHANNELS, ReadSettings
from cdms_jax.io.traces.midas_words import Event, Words, require_mark

_CHANNELS, _FIRST_PHONON = 6, 2
_SAMPLE_RATE_HZ = 1.25e6


def events(first_word: int, words: Words, settings: ReadSettings) -> Iterator[Event]:
    """Consecutive records that share trigger source and word make one event, in order of board and channel."""
    trigger, found = None, dict[tuple[int, int], np.ndarray]()
    for _ in range(first_word & 0x0FFFFFFF):
        start, source, word, board = words.take(4)
        require_mark(start, 0x4, "a record")
        require_mark(board, 0x2, "a board's number")
        board &= 0x0FFFFFFF
        if found and ((source, word) != trigger or (board, _FIRST_PHONON) in found):
            yield _event(found)
            found = {}
        trigger = (source, word)
        for channel in range(_CHANNELS):
            (header,) = words.take(1)
            require(header >> 16 == channel, f"is damaged: channel {channel} has the header {header:#010x}.")
            samples = words.samples(2 * (header & 0xFFFF))
            if channel >= _FIRST_PHONON:
                found[board, channel] = samples
        require(len(found) <= 4 * MOST_CHANNELS, f"has an event beyond the limit of {MOST_CHANNELS} channels.")
    if found:
        yield _event(found)


def _event(found: dict[tuple[int, int], np.ndarray]) -> Event:
    """Boards that were not read out leave short stubs, which are dropped."""
    length = max(FEWEST_SAMPLES, *map(len, found.values()))
    inputs = tuple(sorted(key for key, samples in found.items() if len(samples) == length))
    return Event([found[key] for key in inputs], inputs, _SAMPLE_RATE_HZ)
