"""This machine's devices, and programs and arrays on them."""

import os
from collections.abc import Callable
from typing import Any

import jax
import jax.extend  # Orbax and Flax load this, which voids every program that was compiled before
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from cdms_jax.threads import cores

ACCELERATOR_PATH = "CDMS_ACCELERATOR_PATH"
_CPU_OPTIONS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}


def on_cpu() -> bool:
    """Whether to take the CPU's code path. The variable ACCELERATOR_PATH lets a CPU rehearse the other."""
    return has_only_cpus() and not os.environ.get(ACCELERATOR_PATH)


def has_only_cpus() -> bool:
    return jax.default_backend() == "cpu"


def describe_devices() -> str:
    devices = jax.local_devices()
    return f"CPU ({cores()} cores)" if has_only_cpus() else f"{len(devices)} × {devices[0].device_kind}"


def compile_sharded(
    function: Callable[[Any, Any], Any], *, one_core: bool = False, has_fft: bool = False
) -> Callable[[Any, Any], Any]:
    """Compile `function(shared, batch)`, with the batch's leading axis split over all local devices.

    `one_core` is for programs of small operations, of which each core runs its own. XLA then hands no part of a loop
    to another thread, and takes the operands of matrix products in the layouts that they were written in, as a CPU's
    product is slow on a transposed one.

    `has_fft` turns Eigen's threads off: a threaded FFT waits on the pool that it runs in, so one on each core at once
    deadlocks. Other programs keep them, as XLA otherwise takes small products to a kernel up to 25 times slower.
    """
    devices = jax.local_devices()
    if len(devices) > 1:
        split, mesh = PartitionSpec("batch"), Mesh(np.array(devices), ("batch",))
        function = jax.shard_map(
            function, mesh=mesh, in_specs=(PartitionSpec(), split), out_specs=split, check_vma=False
        )
    options = dict(_CPU_OPTIONS)
    if one_core:
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner,transpose-folding"
    if has_fft:
        options["xla_cpu_multi_thread_eigen"] = False
    return jax.jit(function, compiler_options=options if has_only_cpus() else None)


def in_float64(kernel: Callable[..., Any], *arguments: Any) -> Any:
    """Call a kernel in double precision, without touching the caller's JAX settings."""
    with jax.enable_x64(True):
        return jax.tree.map(np.asarray, kernel(*arguments))


def to_devices_split[T](tree: T) -> T:
    """Put a batch that several programs read on the devices once, as `compile_sharded` splits it."""
    split = NamedSharding(Mesh(np.array(jax.local_devices()), ("batch",)), PartitionSpec("batch"))
    return jax.device_put(tree, split if jax.local_device_count() > 1 else None)


def to_device[T](tree: T) -> T:
    """Put arrays that many calls share on the devices once, keeping their precision."""
    everywhere = NamedSharding(Mesh(np.array(jax.local_devices()), ("batch",)), PartitionSpec())
    with jax.enable_x64(True):
        return jax.device_put(tree, everywhere if jax.local_device_count() > 1 else None)
