"""Outputs that appear whole or not at all, and never in the place of something that should stay."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cdms_jax.errors import CdmsError, listed, require
from cdms_jax.io.owned import RUN_MARKER, foreign_entries, our_files, write_manifest


def check_free(path: Path, *, overwrite: bool, inputs: Iterable[Path] = (), marker: str | None = None) -> None:
    """Refuse a path that holds an input, or an earlier result unless asked.

    An input may be a run folder, whose own files are then inputs too. The output is a folder if `marker` is given;
    only a result of ours with that file is ever replaced.
    """
    if not path.exists():
        return
    for source in _with_their_files(inputs):
        held = source.exists() and (path.samefile(source) or path.resolve() in source.resolve().parents)
        require(not held, f"{path}: writing here would overwrite the input {source}. Choose another output.")
    wanted = "folder" if marker else "file"
    require(
        path.is_dir() if marker else path.is_file(), f"{path}: exists, and is not a {wanted}. Choose another output."
    )
    if marker and not any(path.iterdir()):
        return
    require(
        not marker or our_files(path, marker),
        f"{path}: is not empty, and is no earlier result of this command. Choose another folder.",
    )
    require(overwrite, f"{path}: already exists. Choose another output, or ask to replace it (--overwrite).")


def _with_their_files(inputs: Iterable[Path]) -> Iterator[Path]:
    for source in inputs:
        yield source
        if source.is_dir():
            yield from (source / name for name in our_files(source, RUN_MARKER))


@contextmanager
def staged(path: Path, *, overwrite: bool = False, marker: str | None = None) -> Iterator[Path]:
    """Yield a scratch path to write; it becomes `path` if the block ends well. See `check_free`."""
    check_free(path, overwrite=overwrite, marker=marker)
    target = path.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{target.name[:100]}.", suffix=".tmp", dir=target.parent) as stage:
            draft = Path(stage, "new", target.name)
            (draft if marker else draft.parent).mkdir(parents=True)
            yield draft
            check_free(path, overwrite=overwrite, marker=marker)  # another run may have finished first
            if marker:
                write_manifest(draft, marker)
            with suppress(OSError):  # a private result stays private
                shutil.copymode(target, draft)
            if marker and target.exists():
                _replace_folder(draft, target, marker)
            else:
                draft.replace(target)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise CdmsError(f"{path}: cannot be written ({cause}).") from error


def remove_result(folder: Path, marker: str) -> None:
    """Whatever else the user keeps in the folder stays."""
    files = [folder / name for name in our_files(folder, marker)]
    for file in files:
        file.unlink()
    folders = {parent for file in files for parent in file.parents if parent.is_relative_to(folder)}
    for emptied in sorted(folders, reverse=True):
        with suppress(OSError):
            emptied.rmdir()
    if folder.exists():  # so that a later result may go there
        write_manifest(folder, marker, files=())


def _replace_folder(draft: Path, target: Path, marker: str) -> None:
    if target == Path.cwd():  # renaming would strand the user's shell
        require(
            not any(target.iterdir()), f"{target}: cannot be replaced from inside. Run the command from another folder."
        )
        for entry in draft.iterdir():
            entry.rename(target / entry.name)
        return
    theirs = list(foreign_entries(target, our_files(target, marker), draft))
    clashing = [name for name in theirs if os.path.lexists(draft / name)]
    require(not clashing, f"{target}: holds {listed(clashing)}, which this command did not write, but would replace.")
    # The old result stays in sight, under another name, until the new one is in place.
    retired = target.rename(target.with_name(f"{target.name}.replaced-{os.getpid()}"))
    try:
        draft.rename(target)
    except BaseException:
        retired.rename(target)
        raise
    for name in theirs:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (retired / name).rename(target / name)
    shutil.rmtree(retired)


def new_folder(parent: Path, label: str) -> Path:
    """Claim an empty folder named for the time. Runs started together get different ones."""
    parent.mkdir(parents=True, exist_ok=True)
    stem = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{label}"
    attempt = 1
    while True:
        folder = parent / (stem if attempt == 1 else f"{stem}_{attempt}")
        try:
            folder.mkdir()
        except FileExistsError:
            attempt += 1
        else:
            return folder
