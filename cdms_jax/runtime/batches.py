"""Cutting work into calls, and laying the calls over cores."""

import functools
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from cdms_jax.errors import require
from cdms_jax.runtime.devices import compile_sharded, describe_devices, in_float64, on_cpu, to_device
from cdms_jax.threads import cores

_SIZE_STEP = 8
_FEWEST_ITEMS = 8
_MOST_ROWS = 2**16
_ROWS_ON_A_CORE = 1024
_BYTES_A_ROW = 2**16
_MOST_FEEDING_THREADS = 8  # one thread sends an H100 under 4 GB/s, and eight send it 17
_MEMORY_SHARES = 2 * _MOST_FEEDING_THREADS  # so that all the calls in flight take half of a device's memory
_REHEARSED_MEMORY = 2**33  # where a CPU stands in for an accelerator


def batch_size(item_bytes: int, *, cpu: int, most: int) -> int:
    """Items to a call: `cpu` for each CPU device, or what fits in a share of each accelerator's memory."""
    devices = jax.local_devices()
    if on_cpu():
        return cpu * len(devices)
    memory = (devices[0].memory_stats() or {}).get("bytes_limit", _REHEARSED_MEMORY)
    return max(1, min(memory // (_MEMORY_SHARES * item_bytes), -(-most // len(devices)))) * len(devices)


def padded_size(count: int, most: int) -> int:
    """The smallest of a few sizes that holds `count` items: `most`, an eighth of it, and so on.

    A CPU has just the one, as its calls are short beside the time that another program takes to compile.
    """
    size = most
    while count <= (smaller := _next_size(size)) < size:
        size = smaller
    return size


def piece_size(count: int, most: int) -> int:
    """For items that are costly to pad: too few for a full call go in several of the next size."""
    return most if count >= most else padded_size(count, _next_size(most))


def _next_size(size: int) -> int:
    """The size itself, if there is none below it."""
    devices = jax.local_device_count()
    smaller = size // (_SIZE_STEP * devices) * devices
    return size if on_cpu() or smaller < _FEWEST_ITEMS else smaller


class Batches:
    """Cuts work into batches, and halves them for good whenever a device runs out of memory."""

    def __init__(self, size: int, fewest: int = 1) -> None:
        self.size = size
        self._step = fewest * jax.local_device_count()  # every size is a multiple of this

    def map[T](self, run: Callable[[slice, int], T], count: int) -> Iterator[T]:
        """Call `run(items, size)` on consecutive slices of `count` items, each no longer than that size.

        `run` must bring its results to the host, since a device reports a failure only then.
        """
        start = 0
        while start < count:
            size = self.size
            try:
                result = run(slice(start, min(start + size, count)), size)
            except jax.errors.JaxRuntimeError as error:
                if "RESOURCE_EXHAUSTED" not in str(error):
                    raise
                self._halve(size)
            else:
                yield result
                start += size

    def _halve(self, size: int) -> None:
        half = size // (2 * self._step) * self._step
        require(half, f"{describe_devices()} has too little free memory for this job. Are other jobs using it?")
        self.size = min(self.size, half)


def in_threads[T, R](
    function: Callable[[T], R], items: Iterable[T], on_exit: Callable[[], None] | None = None
) -> Iterator[R]:
    """`map`, in order, with a bounded number of calls in flight.

    XLA spreads small operations poorly over CPU cores, so each core runs its own call. On an
    accelerator, several threads move data while one call computes. `on_exit` lets long calls know that
    nobody waits for them any more, as after Ctrl-C.

    Fetch a kernel before the threads start: `functools.cache` lets each build its own, which is then compiled again.
    """
    workers = max(1, cores() // jax.local_device_count()) if on_cpu() else min(max(2, cores()), _MOST_FEEDING_THREADS)
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > workers + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        if on_exit:
            on_exit()
        pool.shutdown(cancel_futures=True)


def over_groups[T](
    run: Callable[[np.ndarray], T], count: int, size: int, on_exit: Callable[[], None] | None = None
) -> T:
    """Call `run` on the numbers 0 to count − 1, at most `size` at a time, and join the results' leading axes."""
    batches = Batches(size)

    def run_group(start: int) -> list[T]:
        members = np.arange(start, min(start + size, count))

        def run_some(some: slice, most: int) -> T:
            return take(jax.device_get(run(padded(members[some], most))), slice(len(members[some])))

        return list(batches.map(run_some, len(members)))

    return concatenated(itertools.chain.from_iterable(in_threads(run_group, range(0, count, size), on_exit)))


def over_rows[T](kernel: Callable[[Any, Any], T], shared: Any, rows: np.ndarray) -> T:
    """A float64 kernel's results for any number of rows, which it gets in batches of a few sizes."""
    size = padded_size(len(rows), batch_size(_BYTES_A_ROW, cpu=_ROWS_ON_A_CORE, most=_MOST_ROWS))
    resident = to_device(shared)
    return over_groups(lambda some: in_float64(kernel, resident, rows[some]), len(rows), size)


def row_taker() -> Callable[[Any, np.ndarray], Any]:
    """`take` for arrays on the device, apart from the kernel that gets the rows, which then serves every length.

    A CPU's arrays lie in the host's memory, where NumPy needs no program compiled.
    """
    if on_cpu():
        return lambda tree, rows: take(jax.device_get(tree), rows)
    kernel = _taking_kernel()

    def take_in_their_precision(tree: Any, rows: np.ndarray) -> Any:
        with jax.enable_x64(True):
            return kernel(tree, rows)

    return take_in_their_precision


@functools.cache
def _taking_kernel() -> Callable[[Any, Any], Any]:
    return compile_sharded(take)


def padded[T](tree: T, size: int) -> T:
    """Repeat the last item up to `size`, so that a short batch reuses the compiled program."""

    def pad(leaf: np.ndarray) -> np.ndarray:
        if len(leaf) == size:
            return leaf
        longer = np.empty((size, *leaf.shape[1:]), leaf.dtype)
        longer[: len(leaf)] = leaf
        longer[len(leaf) :] = leaf[-1]
        return longer

    return jax.tree.map(pad, tree)


def concatenated[T](trees: Iterable[T]) -> T:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)


def take[T](tree: T, index: Any) -> T:
    """Index the leading axis of every leaf."""
    return jax.tree.map(lambda leaf: leaf[index], tree)
