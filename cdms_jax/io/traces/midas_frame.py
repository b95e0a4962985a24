"""The MIDAS frame of events and banks round the digitisers' records, as a stream of triggers."""

import io
import struct
from collections.abc import Generator, Iterator, Mapping
from pathlib import Path

from fsspec.core import OpenFile
from fsspec.implementations.local import LocalFileSystem

from cdms_jax.errors import CdmsError, require
from cdms_jax.io.traces.base import MOST_RECORD_BYTES
from cdms_jax.io.traces.midas_revc import RevC
from cdms_jax.io.traces.midas_revd import RevD
from cdms_jax.io.traces.midas_words import Trigger, Words

_HEADER = struct.Struct("<HHIII")
_FIRST_SYSTEM_ID = 0x8000  # settings dumps and messages
_BANK_HEADERS = {0x01: struct.Struct("<4sHH"), 0x11: struct.Struct("<4sII"), 0x31: struct.Struct("<4sII4x")}
_BANK_ALIGNMENT = 8
_PIECE_BYTES = 2**18  # lz4 allocates so much for every block, however small

_Digitisers = Mapping[int, RevC | RevD]  # by the mark on a bank's first word


def read_triggers(path: Path, detector_id: int | None, notes: dict[str, str]) -> Generator[Trigger]:
    """Every whole trigger. If the file breaks off, `notes` says what is missing."""
    digitisers: _Digitisers = {0xC: RevC(), 0x9: RevD(detector_id)}
    with OpenFile(LocalFileSystem(), str(path.absolute()), compression="infer") as file:
        stream = _Stream(file)
        while len(header := stream.read(_HEADER.size)) == _HEADER.size:
            identity, _, _, time, size = _HEADER.unpack(header)
            if size > MOST_RECORD_BYTES:
                raise CdmsError(
                    f"declares a record of {size:,} bytes, beyond the limit of {MOST_RECORD_BYTES:,}. "
                    "It is damaged, or no MIDAS file."
                )
            body = stream.read(size)
            try:
                if identity < _FIRST_SYSTEM_ID:
                    yield from _in_banks(body, size, digitisers, time)
            except EOFError:
                require(len(body) < size, f"is damaged: the record before byte {stream.at:,} runs past its bank.")
            if len(body) < size:
                notes["truncated"] = f"is truncated: its last record lacks {size - len(body):,} of {size:,} bytes."
                return
        if header or stream.broke_off:
            notes["truncated"] = "is truncated: the rest of the file is missing."


def _in_banks(body: memoryview, size: int, digitisers: _Digitisers, time: int) -> Iterator[Trigger]:
    frame = Words(body)
    total, flags = frame.take(2)
    end = frame.at + total
    require(flags in _BANK_HEADERS and end <= size, "is damaged, or no MIDAS file: an event has no banks.")
    header = _BANK_HEADERS[flags]
    while frame.at < end:
        name, _, length = header.unpack_from(body, frame.skip(header.size))
        if name == b"SCD0":
            words = Words(body[frame.at : frame.at + length])
            (first,) = words.take(1)
            if first >> 28 not in digitisers:
                raise CdmsError(f"has a bank that is neither RevC nor RevD: it starts {first:#010x}.")
            yield from digitisers[first >> 28].triggers(first, words, time)
        frame.at += length + -length % _BANK_ALIGNMENT


class _Stream:
    """Unpacks a large piece at a time, which is done without Python's lock, and lends parts of it.

    It gives all that precedes the break in a compressed file, which `read` would discard.
    """

    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file
        self._spare = memoryview(b"")
        self._unpacked = 0
        self.broke_off = False

    @property
    def at(self) -> int:
        return self._unpacked - len(self._spare)

    def read(self, size: int) -> memoryview:
        parts = []
        while size > len(self._spare) and (piece := self._piece()):
            parts.append(self._spare)
            size -= len(self._spare)
            self._spare = memoryview(piece)
            self._unpacked += len(piece)
        last = self._spare[:size]
        self._spare = self._spare[size:]
        return memoryview(b"".join([*parts, last])) if any(parts) else last

    def _piece(self) -> bytes:
        try:
            return b"" if self.broke_off else self._file.read1(_PIECE_BYTES)
        except EOFError:
            self.broke_off = True
        dropped = self._file.tell() - self._unpacked  # ISA-L drops what it unpacked in the call that met the break
        if dropped <= 0:
            return b""
        self._file.seek(self._unpacked)
        return self._file.read1(dropped)
