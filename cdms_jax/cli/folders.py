"""Where a command's output folder goes."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cdms_jax.io.output import check_free, new_folder

RUNS = Path("runs")


@contextmanager
def output_folder(arguments: Namespace, label: str, marker: str) -> Iterator[Path]:
    """The folder asked for, checked before any work is done; or a new one under runs/, given back if it stays empty."""
    if arguments.output:
        check_free(arguments.output, overwrite=arguments.overwrite, inputs=arguments.paths, marker=marker)
        yield arguments.output
        return
    folder = new_folder(RUNS, label)
    try:
        yield folder
    finally:
        with suppress(OSError):
            folder.rmdir()
