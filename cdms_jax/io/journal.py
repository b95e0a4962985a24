"""Progress kept on disk beside an output, so that a stopped job goes on where it was."""

import hashlib
import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np

from cdms_jax.errors import CdmsError
from cdms_jax.io.output import staged
from cdms_jax.version import __version__

_SECONDS_BETWEEN_SAVES = 5.0


class Journal:
    """Named entries, each a nest of tuples and dicts of arrays."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._opened = time.monotonic()
        self._saved: dict[str, float] = {}

    def put(self, name: str, value: Any) -> None:
        with staged(self.folder / f"{name}.npz", overwrite=True) as draft:
            np.savez(draft, *_leaves(value))
        self._saved[name] = time.monotonic()

    def put_now_and_then(self, name: str, value: Any, *, last: bool = False) -> None:
        """Save at intervals, and an entry's last value. A job that ends within seconds saves nothing."""
        since = self._opened if last else self._saved.get(name, self._opened)
        if time.monotonic() - since > _SECONDS_BETWEEN_SAVES:
            with suppress(CdmsError):  # the job can finish without this
                self.put(name, value)

    def get[T](self, name: str, default: T) -> T:
        """The entry in the form of `default`, or `default` itself where it is absent or damaged."""
        try:
            with np.load(self.folder / f"{name}.npz") as saved:
                return _refilled(default, iter([saved[f"arr_{index}"] for index in range(len(saved))]))
        except Exception:  # NumPy and zipfile raise errors of every class
            return default


class Notebook(Journal):
    """A journal in memory, for a job whose result stays there too."""

    def __init__(self) -> None:
        super().__init__(Path())
        self._entries: dict[str, Any] = {}

    def put(self, name: str, value: Any) -> None:
        self._entries[name] = value

    def get[T](self, name: str, default: T) -> T:
        return self._entries.get(name, default)


_current: ContextVar[Journal | None] = ContextVar("journal", default=None)


def current_journal() -> Journal | None:
    """Where slow work in this thread may keep its progress."""
    return _current.get()


@contextmanager
def keeping(journal: Journal | None) -> Iterator[None]:
    token = _current.set(journal)
    try:
        yield
    finally:
        _current.reset(token)


@contextmanager
def journal_for(output: Path, job: object, *, keep: bool = False) -> Iterator[Journal]:
    """The journal of one job, which `job` describes in JSON's types.

    It is removed when the job ends well, and, unless `keep`, when a new job fails within seconds.
    """
    output = output.resolve()
    folder = output.with_name(f".{output.name[:100]}.{digest(job)}.partial")
    keep = keep or folder.exists()
    started = time.monotonic()
    try:
        yield Journal(folder)
    except Exception:
        if not keep and time.monotonic() - started < _SECONDS_BETWEEN_SAVES:
            shutil.rmtree(folder, ignore_errors=True)
        raise
    shutil.rmtree(folder, ignore_errors=True)


def digest(job: object) -> str:
    return hashlib.sha256(json.dumps([__version__, job], sort_keys=True).encode()).hexdigest()[:16]


def _leaves(value: Any) -> list[np.ndarray]:
    if isinstance(value, dict):
        value = tuple(value[key] for key in sorted(value))
    return [leaf for item in value for leaf in _leaves(item)] if isinstance(value, tuple) else [np.asarray(value)]


def _refilled(form: Any, leaves: Iterator[np.ndarray]) -> Any:
    if isinstance(form, dict):
        return {key: _refilled(form[key], leaves) for key in sorted(form)}
    if isinstance(form, tuple):
        items = [_refilled(item, leaves) for item in form]
        return type(form)(*items) if hasattr(form, "_fields") else tuple(items)
    return next(leaves)[()]
