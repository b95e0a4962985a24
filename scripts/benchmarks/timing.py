"""Clocks for the benchmarks."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager


def first_and_best(function, repeats=3):
    """The result, the seconds of the first call (which compiles), and the best of the later calls."""
    seconds = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return result, seconds[0], min(seconds[1:])


def _warmed(function, arguments):
    result, _, best = first_and_best(lambda: function(*arguments), repeats=2)
    return result, best


@contextmanager
def _peers_environment():
    before = dict(os.environ)
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    # Otherwise glibc returns a peer's temporary arrays to the system after every batch, which costs it a third.
    os.environ.update(MALLOC_MMAP_THRESHOLD_=str(2**25), MALLOC_TRIM_THRESHOLD_=str(2**30))
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # these would hold a peer to older instructions
        os.environ.pop(name, None)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def on_every_core(function, shares):
    """A peer at its best: one warmed-up process for each share of the work, all at once. Gives results and seconds."""
    with _peers_environment(), ProcessPoolExecutor(len(shares), multiprocessing.get_context("spawn")) as pool:
        results, seconds = zip(*pool.map(_warmed, [function] * len(shares), shares), strict=True)
    return results, max(seconds)
