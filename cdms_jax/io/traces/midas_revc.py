"""Records of the RevC digitiser: one for each board and trigger."""

from collections.abc import Iterator

from cdms_jax.detector import PHYSICS_TRIGGER, RANDOM_TRIGGER
from cdms_jax.errors import require
from cdms_jax.io.traces.base import MOST_CHANNELS
from cdms_jax.io.traces.midas_words import COUNT, SAMPLE_BYTES, Boards, Channel, Layout, Trigger, Words, require_mark

_CHANNELS = 6
_FIRST_PHONON = 2
_SAMPLE_RATE_HZ = 1.25e6
_RANDOM_BIT = 1 << 20  # of the trigger's source

_Traces = dict[int, memoryview]


class RevC:
    def __init__(self) -> None:
        self._boards = Boards(_channel)

    def triggers(self, first_word: int, words: Words, time: int) -> Iterator[Trigger]:
        """Records that share trigger source and word make one trigger, until a board comes up again."""
        started: list[tuple[int, _Traces]] = []
        latest: dict[tuple[int, int], _Traces] = {}
        try:
            for _ in range(first_word & COUNT):
                start, source, word, board = words.take(4)
                require_mark(start, 0x4, "a record")
                require_mark(board, 0x2, "a board's number")
                first_port = (board & 0xFFFF) * _CHANNELS
                found = latest.get((source, word))
                if found is None or first_port + _FIRST_PHONON in found:
                    found = latest[source, word] = {}
                    started.append((source, found))
                traces = self._boards.read(words, first_port, _CHANNELS).traces
                found.update((first_port + number, samples) for number, samples in traces.items())
                require(len(found) <= _CHANNELS * MOST_CHANNELS, "has an event beyond the limit on channels.")
        except EOFError:  # the last trigger may lack boards
            yield from (_trigger(source, found, time) for source, found in started[:-1])
            raise
        yield from (_trigger(source, found, time) for source, found in started)


def _channel(words: Words, place: int) -> Channel:
    (header,) = words.take(1)
    require(header >> 16 == place, f"is damaged: channel {place} has the header {header:#010x}.")
    return Channel(place, place >= _FIRST_PHONON, Layout(2 * (header & 0xFFFF), _SAMPLE_RATE_HZ))


def _trigger(source: int, found: _Traces, time: int) -> Trigger:
    """Boards that were not read out leave short stubs, which are dropped."""
    size = max(map(len, found.values()), default=0)
    traces = {port: samples for port, samples in found.items() if len(samples) == size}
    trigger_type = RANDOM_TRIGGER if source & _RANDOM_BIT else PHYSICS_TRIGGER
    layout = Layout(size // SAMPLE_BYTES, _SAMPLE_RATE_HZ)
    return Trigger(traces, layout, trigger_type, time, stale=not all(found.values()))
