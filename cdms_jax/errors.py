"""The error that users are meant to read."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class CdmsError(ValueError):
    """A fault in the user's files or settings. The message names the cause, and the fix if there is one."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise CdmsError(message)


def listed(items: Iterable[object], most: int = 6) -> str:
    """Join items for a message, cutting a long list short."""
    names = [str(item) for item in items]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def suggestion(name: str, choices: Iterable[str]) -> str:
    """The sentence that follows 'unknown name' in a message."""
    choices = list(choices)
    close = difflib.get_close_matches(name, choices, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from {listed(choices, 16)}."


@contextmanager
def blame(source: object, *library_errors: type[Exception]) -> Iterator[None]:
    """Put a file's name before any CdmsError, or any of a library's errors, raised inside."""
    try:
        yield
    except CdmsError as error:
        if str(error).startswith(f"{source}:"):
            raise
        raise CdmsError(f"{source}: {error}") from error
    except library_errors as error:
        cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]
        raise CdmsError(f"{source}: cannot be read ({cause or type(error).__name__}).") from error
