"""How work is laid over this machine's devices and cores."""

from cdms_jax.runtime.algebra import any_mapped, dot, eigh, einsum, gather, map_items, matmul, solve_positive
from cdms_jax.runtime.batches import (
    Batches,
    batch_size,
    concatenated,
    in_threads,
    over_groups,
    over_rows,
    padded,
    padded_size,
    piece_size,
    row_taker,
    take,
)
from cdms_jax.runtime.devices import (
    ACCELERATOR_PATH,
    compile_sharded,
    describe_devices,
    has_only_cpus,
    in_float64,
    on_cpu,
    to_device,
    to_devices_split,
)
from cdms_jax.threads import cores

__all__ = [
    "ACCELERATOR_PATH",
    "Batches",
    "any_mapped",
    "batch_size",
    "compile_sharded",
    "concatenated",
    "cores",
    "describe_devices",
    "dot",
    "eigh",
    "einsum",
    "gather",
    "has_only_cpus",
    "in_float64",
    "in_threads",
    "map_items",
    "matmul",
    "on_cpu",
    "over_groups",
    "over_rows",
    "padded",
    "padded_size",
    "piece_size",
    "row_taker",
    "solve_positive",
    "take",
    "to_device",
    "to_devices_split",
]
