"""How work is laid over this machine's devices and cores."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from cdms_jax.errors import require

_SIZE_STEP = 8
_FEWEST_ITEMS = 8

T = TypeVar("T")
R = TypeVar("R")

_ROWS_A_CALL = (2**8, 2**12, 2**16)
_ROWS_ON_A_CORE = 1024
_BYTES_A_ROW = 2**16


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def cores() -> int:
    """The cores that this process may use, which under Slurm are fewer than the node has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe_devices() -> str:
    devices = jax.local_devices()
    return f"CPU ({cores()} cores)" if on_cpu() else f"{len(devices)} × {devices[0].device_kind}"


def matmul(left: Any, right: Any) -> jax.Array:
    """A matrix product at full precision: a GPU would otherwise round float32 inputs to TF32."""
    return jnp.matmul(left, right, precision=jax.lax.Precision.HIGHEST)


def einsum(subscripts: str, *operands: Any) -> jax.Array:
    return jnp.einsum(subscripts, *operands, precision=jax.lax.Precision.HIGHEST)


def eigh(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    return _unbatched_on_cpu(lambda one: tuple(jnp.linalg.eigh(one)))(matrix)


def solve_positive(matrix: jax.Array, right: jax.Array) -> jax.Array:
    """Solve with a positive definite matrix."""
    return _unbatched_on_cpu(lambda one, other: jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(one), True), other))(
        matrix, right
    )


def _unbatched_on_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    """A batched LAPACK call waits on XLA's thread pool, which deadlocks if every thread is in such a call."""
    return jax.custom_batching.sequential_vmap(function) if on_cpu() else function


def gather(values: jax.Array, rows: jax.Array) -> jax.Array:
    """`values[rows]`, for rows that are known to exist."""
    return values.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


def map_items(function: Callable[[Any], R], items: Any) -> R:
    """All at once on an accelerator. On a CPU one after another, which keeps each one's work in the cache."""
    return jax.lax.map(function, items) if on_cpu() else jax.vmap(function)(items)


def batch_size(item_bytes: int, *, cpu: int, most: int) -> int:
    """Items to a call: `cpu` for each CPU device, or what fits in an eighth of each accelerator's memory."""
    devices = jax.local_devices()
    if on_cpu():
        return cpu * len(devices)
    memory = (devices[0].memory_stats() or {}).get("bytes_limit", 2**32)
    return max(1, min(memory // (8 * item_bytes), -(-most // len(devices)))) * len(devices)


def compile_sharded(function: Callable[[Any, Any], Any], *, one_core: bool = False) -> Callable[[Any, Any], Any]:
    """Compile `function(shared, batch)`, with the batch's leading axis split over all local devices.

    With `one_core`, XLA hands no part of a loop to another thread, which costs more than a small loop does.
    """
    devices = jax.local_devices()
    if len(devices) > 1:
        split, mesh = PartitionSpec("batch"), Mesh(np.array(devices), ("batch",))
        function = jax.shard_map(
            function, mesh=mesh, in_specs=(PartitionSpec(), split), out_specs=split, check_vma=False
        )
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
    if one_core:
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    return jax.jit(function, compiler_options=options if on_cpu() else None)


def padded(tree: T, size: int) -> T:
    """Repeat the last item up to `size`, so that a short batch reuses the compiled program."""

    def pad(leaf: np.ndarray) -> np.ndarray:
        short = size - len(leaf)
        return np.concatenate([leaf, np.repeat(leaf[-1:], short, axis=0)]) if short else leaf

    return jax.tree.map(pad, tree)


def padded_size(count: int, most: int) -> int:
    """The smallest of a few sizes that holds `count` items: `most`, an eighth of it, and so on.

    A CPU has just the one, as its calls are short beside the time that another program takes to compile.
    """
    devices = jax.local_device_count()
    size = most
    while not on_cpu() and (smaller := size // (_SIZE_STEP * devices) * devices) >= max(count, _FEWEST_ITEMS):
        size = smaller
    return size


class Batches:
    """Cuts work into batches, and halves them for good whenever a device runs out of memory."""

    def __init__(self, size: int, fewest: int = 1) -> None:
        self.size = size
        self._step = fewest * jax.local_device_count()  # every size is a multiple of this

    def map(self, run: Callable[[slice, int], T], count: int) -> Iterator[T]:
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


def concatenated(trees: Iterable[T]) -> T:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)


def in_threads(
    function: Callable[[T], R], items: Iterable[T], on_exit: Callable[[], None] | None = None
) -> Iterator[R]:
    """`map`, in order, with a bounded number of calls in flight.

    XLA spreads small operations poorly over CPU cores, so each core runs its own call. On an
    accelerator, a second thread moves data while the first computes. `on_exit` lets long calls know that
    nobody waits for them any more, as after Ctrl-C.
    """
    workers = max(1, cores() // jax.local_device_count()) if on_cpu() else 2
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


def over_groups(run: Callable[[np.ndarray], T], count: int, size: int, on_exit: Callable[[], None] | None = None) -> T:
    """Call `run` on the numbers 0 to count − 1, `size` at a time, and join the results' leading axes."""

    def run_group(start: int) -> T:
        members = np.arange(start, min(start + size, count))
        return jax.tree.map(lambda leaf: np.asarray(leaf)[: len(members)], run(padded(members, size)))

    return concatenated(in_threads(run_group, range(0, count, size), on_exit))


def over_rows(kernel: Callable[[Any, Any], T], shared: Any, rows: np.ndarray) -> T:
    """A float64 kernel's results for any number of rows, which it gets in batches of a few sizes."""
    most = next((size for size in _ROWS_A_CALL if size >= len(rows)), _ROWS_A_CALL[-1])
    size = batch_size(_BYTES_A_ROW, cpu=_ROWS_ON_A_CORE, most=most)
    resident = to_device(shared)

    def run(start: int) -> T:
        some = rows[start : start + size]
        return take(in_float64(kernel, resident, padded(some, size)), slice(len(some)))

    return concatenated(in_threads(run, range(0, len(rows), size)))


def take(tree: T, index: Any) -> T:
    """Index the leading axis of every leaf."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def in_float64(kernel: Callable[..., Any], *arguments: Any) -> Any:
    """Call a kernel in double precision, without touching the caller's JAX settings."""
    with jax.enable_x64(True):
        return jax.tree.map(np.asarray, kernel(*arguments))


def to_devices_split(tree: T) -> T:
    """Put a batch that several programs read on the devices once, as `compile_sharded` splits it."""
    split = NamedSharding(Mesh(np.array(jax.local_devices()), ("batch",)), PartitionSpec("batch"))
    return jax.device_put(tree, split if jax.local_device_count() > 1 else None)


def to_device(tree: T) -> T:
    """Put arrays that many calls share on the devices once, keeping their precision."""
    everywhere = NamedSharding(Mesh(np.array(jax.local_devices()), ("batch",)), PartitionSpec())
    with jax.enable_x64(True):
        return jax.device_put(tree, everywhere if jax.local_device_count() > 1 else None)
