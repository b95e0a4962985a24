"""Progress reports. The library stays silent until the command line installs a display."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

Advance = Callable[[float], None]

_displays: list[Any] = []


@contextmanager
def shown_on(display: Any) -> Iterator[None]:
    """Send every task started inside to `display`, a `rich.progress.Progress`."""
    _displays.append(display)
    try:
        yield
    finally:
        _displays.pop()


@contextmanager
def task(description: str, total: float | None) -> Iterator[Advance]:
    """Yield a function to call with each amount of work done. Any thread may call it."""
    if not _displays:
        yield lambda amount: None
        return
    display = _displays[-1]
    outermost = not display.tasks
    handle = display.add_task(description, total=total)
    display.start()
    try:
        yield lambda amount: display.advance(handle, amount)
    finally:
        if outermost:
            display.stop()
        display.remove_task(handle)
