"""Checksums of the code behind a user's object, so that work done before an edit is not taken for done."""

import ast
import importlib.util
import inspect
import itertools
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from cdms_jax.io.paths import checksum

_INSTALLED = {"site-packages", "dist-packages"}
_NOT_THE_USERS = {*sys.stdlib_module_names, "__main__", "cdms_jax"}


def code_of(name: str, target: Any) -> str:
    """Of the files that name and define an imported object, and of all the user's own that those import."""
    on_the_way = map(sys.modules.get, itertools.accumulate(name.split("."), "{}.{}".format))
    sources = (getattr(module, "__file__", None) for module in (*on_the_way, inspect.getmodule(target)))
    files: set[Path] = set()
    waiting = {Path(source) for source in sources if source}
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
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError:  # half edited, and imported only by a function that is not called
        return
    for node in ast.walk(tree):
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
    with suppress(ValueError):  # a stand-in that was put into sys.modules
        if found := importlib.util.find_spec(name):
            return [Path(place).parent for place in found.submodule_search_locations or [str(found.origin)]]
    return []


def _along(folder: Path, names: list[str]) -> Iterator[Path]:
    """Each name may be a module or a package."""
    for name in names:
        yield folder / f"{name}.py"
        folder /= name
        yield folder / "__init__.py"
