"""The commands' cache of compiled programs."""

import glob
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs

_FOLDER_VARIABLE = "JAX_COMPILATION_CACHE_DIR"
_MOST_BYTES = 2**29
_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '(.+?)': ")


def use_cache() -> None:
    """A folder that the user names is theirs to limit. Ours is trimmed here and not by JAX, whose
    limit stops all writes once a killed process has left an entry without its time stamp.
    """
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if _FOLDER_VARIABLE not in os.environ:
        folder = platformdirs.user_cache_path("cdms_jax") / "compiled"
        os.environ[_FOLDER_VARIABLE] = str(folder)
        with suppress(OSError):  # another command may be trimming it too
            _trim(folder)


@contextmanager
def mended() -> Iterator[None]:
    """JAX compiles again when an entry is damaged, but replaces the entry only if it is gone by then."""
    show = warnings.showwarning

    def remove_or_show(message: Warning | str, *details: Any, **more: Any) -> None:
        if not (unreadable := _UNREADABLE.match(str(message))):
            show(message, *details, **more)
            return
        with suppress(OSError, KeyError):
            for entry in Path(os.environ[_FOLDER_VARIABLE]).glob(f"{glob.escape(unreadable[1])}-*-cache"):
                entry.unlink()

    with warnings.catch_warnings():
        warnings.filterwarnings("always", _UNREADABLE.pattern)
        warnings.showwarning = remove_or_show
        yield


def _trim(folder: Path) -> None:
    entries = sorted(((entry.stat(), entry) for entry in folder.iterdir()), key=lambda pair: -pair[0].st_atime)
    total = 0
    for status, entry in entries:
        total += status.st_size
        if total > _MOST_BYTES:
            entry.unlink()
