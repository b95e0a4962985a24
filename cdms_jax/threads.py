"""NumPy's work on large tables, spread over the cores."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

_MOST_THREADS = 8  # more would only wait for memory
_FEWEST_VALUES = 2**20  # on fewer, threads mostly wait for the interpreter's lock


def cores() -> int:
    """The cores that this process may use, which under Slurm are fewer than the node has."""
    return os.process_cpu_count() or 1


def for_each[T](work: Callable[[T], object], items: Iterable[T], *, values: int) -> None:
    """Do work that fills separate parts of an array, in any order. `values` is the size of all that it reads."""
    with ThreadPoolExecutor(min(cores(), _MOST_THREADS)) as pool:
        list((map if values < _FEWEST_VALUES else pool.map)(work, items))
