"""The terminal: messages, progress, tables; and this process's JAX environment."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table

from cdms_jax import progress
from cdms_jax.cli import compiled

if TYPE_CHECKING:
    import pandas as pd

_SECONDS_BETWEEN_LINES = 15.0
_log = logging.getLogger("cdms_jax")


class _Lines(Progress):
    """In a log file, as under Slurm, a bar cannot be redrawn. A long task gets a line now and then."""

    def advance(self, task_id: TaskID, advance: float = 1) -> None:
        super().advance(task_id, advance)
        task = next(one for one in self.tasks if one.id == task_id)
        if (elapsed := task.elapsed or 0) > task.fields.get("shown", 0) + _SECONDS_BETWEEN_LINES:
            task.fields["shown"] = elapsed
            done = f"{task.percentage:.0f}%" if task.total else f"{task.completed:,.0f}"
            print(f"{task.description}: {done} after {elapsed:.0f} s", file=sys.stderr, flush=True)


class _Messages(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._seen: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._seen:
            self._seen.add(message)
            warning = record.levelno >= logging.WARNING
            print(f"warning: {message}" if warning else message, file=sys.stderr if warning else sys.stdout, flush=True)


@contextmanager
def session() -> Iterator[None]:
    """The library leaves JAX's settings alone. The command owns its process, and sets them for its jobs too."""
    compiled.use_cache()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or each job would claim most of a GPU
    terminal = Console(stderr=True)
    handler = _Messages()
    level = _log.level
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    display = Progress(*columns, console=terminal, transient=True) if terminal.is_terminal else _Lines(disable=True)
    logging.getLogger("jax._src.xla_bridge").setLevel(logging.CRITICAL)  # `say_device` puts it plainly
    _log.addHandler(handler)
    _log.setLevel(logging.INFO)
    try:
        with progress.shown_on(display), compiled.mended():
            yield
    finally:
        _log.removeHandler(handler)
        _log.setLevel(level)


def say_device() -> None:
    from cdms_jax import runtime

    print(f"Device: {runtime.describe_devices()}")
    if runtime.on_cpu() and gpu_is_present() and os.environ.get("JAX_PLATFORMS") != "cpu":
        _log.warning(
            "This machine has an NVIDIA GPU, but JAX cannot use it. Install its CUDA build: pip install '.[cuda]'"
        )


def gpu_is_present() -> bool:
    return any(Path("/dev").glob("nvidia[0-9]*"))


def show(table: "pd.DataFrame", title: str | None = None) -> None:
    from cdms_jax.report.cells import as_text

    header, rows, numeric = as_text(table)
    options: Any = {"markup": False, "highlight": False, "emoji": False}
    terminal = Console(**options) if sys.stdout.isatty() else Console(width=400, **options)
    grid = Table(box=None, pad_edge=False)
    for name, is_number in zip(header, numeric, strict=True):
        grid.add_column(name, justify="right" if is_number else "left", overflow="fold")
    for row in rows:
        grid.add_row(*row)
    if title:
        terminal.print(title)
    terminal.print(grid)
