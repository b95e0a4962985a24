"""A reader that stops listening, as in `cdms extract ... | head -1`, does not stop the job."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO


class _Patient:
    """A stream that falls silent when its pipe breaks."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._until_broken():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._until_broken():
            self._stream.flush()

    @contextmanager
    def _until_broken(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            nowhere = os.open(os.devnull, os.O_WRONLY)
            os.dup2(nowhere, self._stream.fileno())
            os.close(nowhere)


@contextmanager
def outlasting_readers() -> Iterator[None]:
    output: Any = _Patient(sys.stdout)
    errors: Any = _Patient(sys.stderr)
    with redirect_stdout(output), redirect_stderr(errors):
        try:
            yield
        finally:
            output.flush()
