"""The package's warnings, kept for a page that is read without the terminal."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


class _Recorder(logging.Handler):
    def __init__(self, messages: list[str]) -> None:
        super().__init__(logging.WARNING)
        self._messages = messages

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._messages:
            self._messages.append(message)


@contextmanager
def recorded_warnings(messages: list[str]) -> Iterator[None]:
    """Add each warning given inside to `messages`, once. It is still shown as it would have been."""
    logger = logging.getLogger("cdms_jax")
    handlers: list[logging.Handler] = [_Recorder(messages)]
    if logging.lastResort and not logger.hasHandlers():  # Python uses that one only while there is no other
        handlers.append(logging.lastResort)
    for handler in handlers:
        logger.addHandler(handler)
    try:
        yield
    finally:
        for handler in handlers:
            logger.removeHandler(handler)
