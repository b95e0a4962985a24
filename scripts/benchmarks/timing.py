"""Clocks for the benchmarks. A clock does its work once, and returns the result and the seconds."""

import functools
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple


class Timed(NamedTuple):
    result: Any
    first: float  # the seconds of the first call, which compiles
    best: float  # of the later calls


def clock_of(function, *arguments, **named):
    return functools.partial(_timed_once, functools.partial(function, *arguments, **named))


def _timed_once(function):
    start = time.perf_counter()
    result = function()
    return result, time.perf_counter() - start


def in_turn(*clocks, rounds):
    """A round to warm up, and then so many more. Taking turns, all meet the same slow spells of the machine."""
    laps = [[clock() for clock in clocks] for _ in range(1 + rounds)]
    return [Timed(*first, min(seconds for _, seconds in later)) for first, *later in zip(*laps, strict=True)]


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


@contextmanager
def on_every_core(function, shares):
    """The clock of a peer at its best: one process for each share of the work, all at once."""
    spawn = multiprocessing.get_context("spawn")
    with _peers_environment(), ExitStack() as stack:
        workers = [(stack.enter_context(ProcessPoolExecutor(1, spawn)), clock_of(function, *one)) for one in shares]

        def clock():
            running = [worker.submit(own_clock) for worker, own_clock in workers]
            results, seconds = zip(*(one.result() for one in running), strict=True)
            return results, max(seconds)

        yield clock
