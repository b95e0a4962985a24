"""Checksums of the code behind a user's object, so that work done before an edit is not taken for done."""

import ast
import importlib.util
import inspect
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cdms_jax.io.paths import checksum

_INSTALLED = {"site-packages", "dist-packages"}
_NOT_THE_USERS = {*sys.stdlib_module_names, "__main__", "cdms_jax"}


def code_of(target: Any) -> str:
    """Of the file that defines it, and of all the user's own files that this imports, however indirectly."""
    source = getattr(inspect.getmodule(target), "__file__", None)
    files: set[Path] = set()
    waiting = {Path(source)} if source else set()
    while waiting:
        path = waiting.pop()
        files.add(path)
        if _is_own(path):
            waiting |= set(filter(_is_own, _imported_by(path))) - files
    return "".join(sorted(map(checksum, files)))


def _is_own(path: Path) -> bool:
    return path.suffix == ".py" and not _INSTALLED & set(path.parts) and path.is_file()


def _imported_by(path: Path) -> Iterator[Path]:
    """The files that its imports may mean, also those inside functions. None of them is run."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        for alias in node.names:
            names = f"{getattr(node, 'module', None) or ''}.{alias.name}".strip(".").split(".")
            if level := getattr(node, "level", 0):
                package = path.parents[level - 1]
                yield from (package / "__init__.py", *_along(package, names))
            elif names[0] not in _NOT_THE_USERS:
                yield from (file for folder in _folders_holding(names[0]) for file in _along(folder, names))


def _folders_holding(name: str) -> list[Path]:
    found = importlib.util.find_spec(name)
    if not found:
        return []
    return [Path(place).parent for place in found.submodule_search_locations or [str(found.origin)]]


def _along(folder: Path, names: list[str]) -> Iterator[Path]:
    """Each name may be a module or a package."""
    for name in names:
        yield folder / f"{name}.py"
        folder /= name
        yield folder / "__init__.py"
