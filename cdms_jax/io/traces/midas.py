"""SuperCDMS MIDAS files: the frame of events and banks round the digitisers' records."""

import gzip
import itertools
import struct
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from cdms_jax.detector import Detector
from cdms_jax.errors import CdmsError, require
from cdms_jax.io.traces import midas_revc, midas_revd
from cdms_jax.io.traces.base import MOST_RECORD_BYTES, Batch, Loader, ReadSettings, Traces, ready
from cdms_jax.io.traces.midas_words import Event, Words

_HEADER = struct.Struct("<HHIII")
_FIRST_SYSTEM_ID = 0x8000  # settings dumps and messages
_BANK_HEADERS = {0x01: struct.Struct("<4sHH"), 0x11: struct.Struct("<4sII"), 0x31: struct.Struct("<4sII4x")}
_DIGITISERS = {0xC: midas_revc.events, 0x9: midas_revd.events}
_MOST_LAYOUTS = 8


@contextmanager
def open_midas(path: Path, settings: ReadSettings) -> Iterator[Traces]:
    notes: dict[str, str] = {}
    with closing(_events(path, settings, notes)) as events:
        first = next(events, None)
    if first is None:
        raise CdmsError(f"holds no whole event with phonon traces{', and ' + notes['truncated'] if notes else '.'}")

    def loaders(size: int) -> Iterator[Loader]:
        layouts = set()
        for layout, alike in itertools.groupby(_events(path, settings, notes), _layout):
            layouts.add(layout)
            require(len(layouts) <= _MOST_LAYOUTS, f"has events of more than {_MOST_LAYOUTS} different lengths.")
            while some := list(itertools.islice(alike, max(1, size * len(first.traces[0]) // layout[0]))):
                require(
                    all((one.inputs, one.sample_rate_hz) == (first.inputs, first.sample_rate_hz) for one in some),
                    "its events differ in their channels or sample rate. In a RevD file, set traces.detector_id.",
                )
                times = np.array([event.time for event in some], float)
                yield ready(Batch(np.array([event.traces for event in some]), {"time": times}, layout[1]))

    stated = Detector(sample_rate_hz=first.sample_rate_hz, pretrigger_samples=first.pretrigger_samples)
    shape = (len(first.traces), len(first.traces[0]))
    yield Traces("MIDAS", None, *shape, np.dtype(np.uint16), stated, loaders, seekable=False, notes=notes)


def _layout(event: Event) -> tuple[int, int | None]:
    return len(event.traces[0]), event.pretrigger_samples


def _events(path: Path, settings: ReadSettings, notes: dict[str, str]) -> Generator[Event, None, None]:
    count = 0
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        while True:
            header, ended_well = _read(file, _HEADER.size)
            if ended_well and not header:
                return
            lacks = "the rest of the file is missing"
            if len(header) == _HEADER.size:
                identity, _, _, time, size = _HEADER.unpack(header)
                require(
                    size <= MOST_RECORD_BYTES,
                    f"declares a record of {size:,} bytes, beyond the limit of {MOST_RECORD_BYTES:,}. "
                    "It is damaged, or no MIDAS file.",
                )
                body, _ = _read(file, size)
                try:
                    for event in _in_banks(memoryview(body), size, settings) if identity < _FIRST_SYSTEM_ID else ():
                        if event.traces and len(event.traces[0]):
                            count += 1
                            yield event._replace(time=event.time or time)
                except EOFError:
                    require(len(body) < size, f"is damaged: a record runs past its bank after {count} events.")
                if len(body) == size:
                    continue
                lacks = f"its last record lacks {size - len(body):,} of {size:,} bytes"
            notes["truncated"] = f"is truncated after {count} whole events: {lacks}."
            return


def _in_banks(body: memoryview, size: int, settings: ReadSettings) -> Iterator[Event]:
    frame = Words(body)
    total, flags = frame.take(2)
    require(flags in _BANK_HEADERS and total + 8 <= size, "is damaged, or no MIDAS file: an event has no banks.")
    header, at = _BANK_HEADERS[flags], 8
    while at < total + 8:
        if at + header.size > len(body):
            raise EOFError
        name, _, length = header.unpack_from(body, at)
        at += header.size
        if name == b"SCD0":
            words = Words(body[at : at + length])
            (first,) = words.take(1)
            require(first >> 28 in _DIGITISERS, f"has a bank that is neither RevC nor RevD: it starts {first:#010x}.")
            yield from _DIGITISERS[first >> 28](first, words, settings)
        at += length + -length % 8


def _read(file: IO[bytes] | gzip.GzipFile, size: int) -> tuple[bytes, bool]:
    """Up to `size` bytes, and False if a gzip stream broke off. `read` would lose what came before the break."""
    pieces = []
    try:
        while size and (piece := file.read1(min(size, 2**22))):  # type: ignore[union-attr]
            pieces.append(piece)
            size -= len(piece)
    except EOFError:
        return b"".join(pieces), False
    return b"".join(pieces), True
