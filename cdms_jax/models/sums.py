"""Each split's sums of products, from work that the splits share.

Positions that are always hidden together form a block, and a split's sums are those of the blocks that it sees.
Among many seeds, each one's sums are the total less its validation events', which is a quarter of the work.
In a large table seeds go in bundles. An event's pattern says which seeds of a bundle chose it, and the events of one
pattern are summed once for all of those. That halves the work again.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8

from cdms_jax import runtime

if TYPE_CHECKING:
    from cdms_jax.models.data import TrainingData

# A variance this small beside the sums that it came from is rounding error: the column is constant.
ROUNDING = 1e-13
_FEWEST_IN_A_CHUNK = 32  # events in one matrix product
_MOST_IN_A_CHUNK = 512
_MOST_IN_A_CHUNK_ON_A_CPU = 128  # XLA spreads a larger product over the cores, at nearly twice the cost
_EVENTS_A_CALL = 2**21
_MOST_IN_A_BUNDLE = 8  # seeds, so that a pattern is one byte
_EVENTS_A_PATTERN = 2048  # of a block, on average. With fewer, the chunks' padding would undo the gain

type _Masks = list[Bool[np.ndarray, " event"]]  # one for each seed of a bundle


class Table(NamedTuple):
    x: Any
    y: Any
    origin: Any  # is taken from [x, y] first, so that a large offset costs no precision


class _Chunks(NamedTuple):
    """A bundle's events. Each chunk holds one group: the events of one pattern in one block."""

    events: Any  # (chunk, slot), padded with −1
    groups: Any  # (chunk,)


class _Shared(NamedTuple):
    table: Table
    visible: Any  # (fold, block)
    members: Any  # (seed, pattern): 1 where the pattern holds the seed
    filled: Any  # the chunks that hold events, in the longest of a call's bundles
    total: Any  # (1, fold, term, term), to take the sums from; or None


def grid_sums(data: "TrainingData", table: Table, splits: Int[np.ndarray, "seed fold"]) -> list[tuple[Array, int]]:
    """Arrays (seed, fold, term, term) on the device, and how many of each one's seeds are no padding."""
    hidden = data.hidden[splits[0]]
    seeds = data.seeds[splits[:, 0]]
    _, first, block_of = np.unique(np.packbits(hidden, axis=0), axis=1, return_index=True, return_inverse=True)
    blocks = block_of.ravel().astype(np.int32)[data.runs]
    seen = ~hidden.all(axis=0)[data.runs]

    def summed(masks: _Masks, width: int, size: int, total: Array | None) -> Array:
        chosen = [mask & seen for mask in masks]
        chunks, filled = _in_chunks(chosen, width, blocks, len(first))
        shared = _Shared(table, 1.0 * ~hidden[:, first], _members(width), filled, total)
        with jax.enable_x64(True):
            return sums_kernel()(shared, runtime.padded(chunks, size))

    one_each = jax.local_device_count()
    if len(seeds) == 1:
        return [(summed([~data.validation_mask(seeds[0])], 1, one_each, None), 1)]
    total = summed([seen], 1, one_each, None)
    width = _bundle_width(len(seeds), seen.sum() / (~hidden[:, first]).any(axis=0).sum())
    bundles = -(-len(seeds) // width)
    calls = max(runtime.cores(), int(len(seeds) * len(seen) * data.validation_share / _EVENTS_A_CALL))
    on_a_core = -(-bundles // calls) if width == 1 else 1  # a wide bundle is work enough for a call
    bundle_bytes = 4 * width * len(seen) + 4 * 2**width * total.nbytes
    size = runtime.batch_size(bundle_bytes, cpu=on_a_core, most=bundles)

    def run(start: int) -> tuple[Array, int]:
        masks = [data.validation_mask(seed) for seed in seeds[start : start + size * width]]
        return summed(masks, width, size, total).block_until_ready(), len(masks)

    return list(runtime.in_threads(run, range(0, len(seeds), size * width)))


def _bundle_width(seeds: int, events_a_block: float) -> int:
    return int(np.clip(np.log2(events_a_block / _EVENTS_A_PATTERN), 1, min(seeds, _MOST_IN_A_BUNDLE)))


def _members(width: int) -> Float[np.ndarray, "seed pattern"]:
    """Patterns count from 1: an event that no seed chose is not summed."""
    return 1.0 * (np.arange(1, 2**width)[None] >> np.arange(width)[:, None] & 1)


def _in_chunks(masks: _Masks, width: int, blocks: Int[np.ndarray, " event"], block_count: int) -> tuple[_Chunks, int]:
    """The bundles' chunks, and the most that any fills.

    Every mask chooses the same number of events from a block, so every call's arrays have the same shape.
    """
    sizes = np.bincount(blocks[masks[0]])
    most = _MOST_IN_A_CHUNK_ON_A_CPU if runtime.on_cpu() else _MOST_IN_A_CHUNK
    slots = int(np.clip(2 ** np.floor(np.log2(np.median(sizes[sizes > 0]) / 6 + 1)), _FEWEST_IN_A_CHUNK, most))
    room = width * sizes.sum() // slots + (2**width - 1) * block_count
    starts = range(0, len(masks), width)
    chunks = _Chunks(np.full((len(starts), room, slots), -1, np.int32), np.zeros((len(starts), room), np.int32))
    filled = []
    for bundle, start in enumerate(starts):
        patterns = _patterns(masks[start : start + width])
        events = np.flatnonzero(patterns > 0)
        groups = (patterns[events] - np.int32(1)) * block_count + blocks[events]
        filled.append(_fill(runtime.take(chunks, bundle), events, groups))
    return chunks, max(filled)


def _patterns(masks: _Masks) -> UInt8[np.ndarray, " event"]:
    return functools.reduce(np.bitwise_or, (mask * np.uint8(1 << bit) for bit, mask in enumerate(masks)))


def _fill(chunks: _Chunks, events: Int[np.ndarray, " chosen"], groups: Int[np.ndarray, " chosen"]) -> int:
    """Returns the number of chunks that these events took."""
    slots = chunks.events.shape[1]
    sizes = np.bincount(groups)
    counts = -(-sizes // slots)
    padding = counts * slots - sizes
    places = np.arange(len(events)) + np.repeat(np.cumsum(padding) - padding, sizes)
    order = np.argsort(groups.astype(np.min_scalar_type(len(sizes))), kind="stable")  # linear for a short type
    chunks.events.ravel()[places] = events[order]
    chunks.groups[: counts.sum()] = np.repeat(np.arange(len(sizes)), counts)
    return int(counts.sum())


@functools.cache
def sums_kernel() -> Callable[[Any, Any], Array]:
    def sums(shared: _Shared, chunks: _Chunks) -> Float[Array, "seed fold term term"]:
        by_seed = runtime.einsum("sp,pbij->sbij", shared.members, _group_sums(shared, chunks))
        by_fold = runtime.einsum("fb,sbij->sfij", shared.visible, by_seed)
        return by_fold if shared.total is None else jax.vmap(_remainder, (None, 0))(shared.total[0], by_fold)

    def each_bundle(shared: _Shared, chunks: _Chunks) -> Array:
        return jax.lax.collapse(runtime.map_items(functools.partial(sums, shared), chunks), 0, 2)

    return runtime.compile_sharded(each_bundle, one_core=True)


def _group_sums(shared: _Shared, chunks: _Chunks) -> Float[Array, "pattern block term term"]:
    """ZᵀZ, for Z = [x, y] − origin with a column of ones added."""
    table = shared.table
    origins = jnp.split(table.origin[None], [table.x.shape[1]], axis=1)

    def add(chunk: Array, totals: Array) -> Array:
        rows = chunks.events[chunk]
        is_event = rows[:, None] >= 0
        # Joined last: XLA does not vectorise arithmetic that it has fused with a pad or a join.
        parts = [
            jnp.where(is_event, runtime.gather(values, jnp.maximum(rows, 0)) - origin, 0.0)
            for values, origin in zip((table.x, table.y), origins, strict=True)
        ]
        terms = jnp.hstack([*parts, 1.0 * is_event])
        return totals.at[chunks.groups[chunk]].add(runtime.matmul(terms.T, terms))

    patterns, blocks, terms = shared.members.shape[1], shared.visible.shape[1], len(table.origin) + 1
    totals = jax.lax.fori_loop(0, shared.filled, add, jnp.zeros((patterns * blocks, terms, terms)))
    return totals.reshape(patterns, blocks, terms, terms)


def _remainder(total: Float[Array, "fold term term"], part: Float[Array, "fold term term"]) -> Array:
    rest = total - part
    real = jnp.einsum("fii->fi", rest) > ROUNDING * jnp.einsum("fii->fi", total)
    return jnp.where(real[:, :, None] & real[:, None], rest, 0.0)
