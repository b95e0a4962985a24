"""Input files: their paths, and how to tell one from another."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from cdms_jax.errors import blame, require

PathLike = str | os.PathLike[str]
_GLANCE_BYTES = 2**20


def as_path(path: PathLike) -> Path:
    require(
        isinstance(path, str | os.PathLike),
        f"A path was expected, not a {type(path).__name__}. Join DataFrames with pd.concat.",
    )
    return Path(path).expanduser()


def as_paths(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    return [as_path(paths)] if isinstance(paths, str | os.PathLike) else [as_path(path) for path in paths]


def require_file(path: Path) -> None:
    require(path.exists(), f"{path}: no such file.")
    require(path.is_file(), f"{path}: is not a file. To use the files in a folder, name them, as in {path}/*.")
    require(path.stat().st_size, f"{path}: is empty.")


def checksum(path: Path) -> str:
    with blame(path, OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def identity(path: Path) -> list[object]:
    """Enough to see that a file has changed, without reading it."""
    status = path.stat()
    return [str(path.resolve()), status.st_size, status.st_mtime_ns]


def require_distinct(paths: Sequence[Path]) -> None:
    """Refuse a file given twice, under any name. Only files that start alike are read whole."""
    seen: dict[tuple[int, bytes], list[Path]] = {}
    for path in paths:
        require_file(path)
        with blame(path, OSError), path.open("rb") as file:
            alike = seen.setdefault((path.stat().st_size, hashlib.sha256(file.read(_GLANCE_BYTES)).digest()), [])
        for other in alike:
            same = path.samefile(other) or checksum(path) == checksum(other)
            require(not same, f"{path}: is the same as {other}, so its events would count twice. Give it once.")
        alike.append(path)
