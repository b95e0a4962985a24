"""Each split's means and covariances, from sums that the splits share.

Positions that are always hidden together form a block, and a split's sums are those of the blocks that it sees.
Among many seeds, each one's sums are the total less its validation events', which is a quarter of the work.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from cdms_jax import runtime

if TYPE_CHECKING:
    from cdms_jax.models.data import TrainingData

# A variance this small beside the sums that it came from is rounding error: the column is constant.
_ROUNDING = 1e-13
_FEWEST_IN_A_CHUNK = 32  # events in one matrix product
_MOST_IN_A_CHUNK = 512
_MOST_IN_A_CHUNK_ON_A_CPU = 128  # XLA spreads a larger product over the cores, at nearly twice the cost
_EVENTS_FOR_THE_ORIGIN = 31
_EVENTS_A_CALL = 2**21


class Moments(NamedTuple):
    """Of each split's training events. X is standardised and y is centred."""

    count: Any  # (split,)
    mean: Any  # (split, feature)
    scale: Any  # (split, feature); infinite for a constant column, which standardises to zero
    gram: Any  # (split, feature, feature): XᵀX / N. It stays on the device, in float64
    cross: Any  # (split, feature, target): Xᵀy / N
    target_mean: Any  # (split, target)
    target_variance: Any  # (split, target)


class _Table(NamedTuple):
    x: Any
    y: Any
    origin: Any  # is taken from [x, y] first, so that a large offset costs no precision


class _Blocks(NamedTuple):
    of_chunk: Any  # (chunk,)
    visible: Any  # (fold, block)


def moments_of(data: "TrainingData") -> Moments:
    first = data.train_events(0)[:_EVENTS_FOR_THE_ORIGIN]
    origin = np.median(np.hstack([data.x[first], data.y[first]]), axis=0)
    table = runtime.to_device(_Table(data.x, data.y, origin))
    sums, order = [], []
    for splits in _grids(data):
        sums += _grid_sums(data, table, splits)
        order.append(splits.ravel())
    with jax.enable_x64(True):
        moments = _standardised(sums, np.argsort(np.concatenate(order)), origin, data.x.shape[1])
    return Moments(*jax.device_get(moments._replace(gram=None)))._replace(gram=moments.gram)


def _grids(data: "TrainingData") -> Iterator[Int[np.ndarray, "seed fold"]]:
    """The splits, in tables whose rows differ only in their seed."""
    grids = defaultdict(list)
    for seed in np.unique(data.seeds):
        splits = np.flatnonzero(data.seeds == seed)
        grids[data.hidden[splits].tobytes()].append(splits)
    return map(np.array, grids.values())


def _grid_sums(data: "TrainingData", table: _Table, splits: Int[np.ndarray, "seed fold"]) -> list[tuple[Array, int]]:
    """Arrays (seed, fold, term, term) on the device, and how many of each one's seeds are no padding."""
    hidden = data.hidden[splits[0]]
    seeds = data.seeds[splits[:, 0]]
    _, first, block_of = np.unique(np.packbits(hidden, axis=0), axis=1, return_index=True, return_inverse=True)
    blocks = block_of.ravel().astype(np.int16)[data.runs]  # which NumPy sorts in linear time
    seen = ~hidden.all(axis=0)[data.runs]

    def summed(masks: list[np.ndarray], size: int, total: Array | None) -> Array:
        events, of_chunk = _in_chunks([mask & seen for mask in masks], blocks)
        layout = _Blocks(of_chunk, 1.0 * ~hidden[:, first])
        with jax.enable_x64(True):
            return sums_kernel()((table, layout, total), runtime.padded(events, size))

    one_each = jax.local_device_count()
    if len(seeds) == 1:
        return [(summed([~data.validation_mask(seeds[0])], one_each, None), 1)]
    total = summed([seen], one_each, None)
    on_a_core = -(
        -len(seeds) // max(runtime.cores(), int(len(seeds) * len(seen) * data.validation_share / _EVENTS_A_CALL))
    )
    size = runtime.batch_size(4 * len(seen) + 4 * total.nbytes, cpu=on_a_core, most=len(seeds))

    def run(start: int) -> tuple[Array, int]:
        masks = [data.validation_mask(seed) for seed in seeds[start : start + size]]
        return summed(masks, size, total).block_until_ready(), len(masks)

    return list(runtime.in_threads(run, range(0, len(seeds), size)))


def _in_chunks(
    masks: list[Bool[np.ndarray, " event"]], blocks: Int[np.ndarray, " event"]
) -> tuple[Int[np.ndarray, "seed chunk slot"], Int[np.ndarray, " chunk"]]:
    """The chosen events in chunks that each hold one block, padded with −1; and each chunk's block.

    Every mask chooses the same number of events from a block.
    """
    sizes = np.bincount(blocks[masks[0]])
    most = _MOST_IN_A_CHUNK_ON_A_CPU if runtime.on_cpu() else _MOST_IN_A_CHUNK
    slots = int(np.clip(2 ** np.floor(np.log2(np.median(sizes[sizes > 0]) / 6 + 1)), _FEWEST_IN_A_CHUNK, most))
    chunks = -(-sizes // slots)
    padding = chunks * slots - sizes
    places = np.arange(sizes.sum()) + np.repeat(np.cumsum(padding) - padding, sizes)
    padded = np.full((len(masks), chunks.sum() * slots), -1, np.int32)
    for row, mask in zip(padded, masks, strict=True):
        events = np.flatnonzero(mask)
        row[places] = events[np.argsort(blocks[events], kind="stable")]
    return padded.reshape(len(masks), -1, slots), np.repeat(np.arange(len(sizes)), chunks)


@functools.cache
def sums_kernel() -> Callable[[Any, Any], Array]:
    def sums(shared: tuple[_Table, _Blocks, Array | None], events: Array) -> Array:
        table, blocks, total = shared
        by_fold = runtime.einsum("fb,bij->fij", blocks.visible, _block_sums(table, blocks, events))
        return by_fold if total is None else _remainder(total[0], by_fold)

    def each_seed(shared: tuple[_Table, _Blocks, Array | None], events: Array) -> Array:
        return runtime.map_items(functools.partial(sums, shared), events)

    return runtime.compile_sharded(each_seed, one_core=True)


def _block_sums(table: _Table, blocks: _Blocks, events: Int[Array, "chunk slot"]) -> Float[Array, "block term term"]:
    """ZᵀZ, for Z = [x, y] − origin with a column of ones added."""
    origins = jnp.split(table.origin[None], [table.x.shape[1]], axis=1)

    def add(totals: Array, chunk: tuple[Array, Array]) -> tuple[Array, None]:
        rows, block = chunk
        is_event = rows[:, None] >= 0
        # Joined last: XLA does not vectorise arithmetic that it has fused with a pad or a join.
        parts = [
            jnp.where(is_event, runtime.gather(values, jnp.maximum(rows, 0)) - origin, 0.0)
            for values, origin in zip((table.x, table.y), origins, strict=True)
        ]
        terms = jnp.hstack([*parts, 1.0 * is_event])
        return totals.at[block].add(runtime.matmul(terms.T, terms)), None

    count = len(table.origin) + 1
    return jax.lax.scan(add, jnp.zeros((blocks.visible.shape[1], count, count)), (events, blocks.of_chunk))[0]


def _remainder(total: Float[Array, "fold term term"], part: Float[Array, "fold term term"]) -> Array:
    rest = total - part
    real = jnp.einsum("fii->fi", rest) > _ROUNDING * jnp.einsum("fii->fi", total)
    return jnp.where(real[:, :, None] & real[:, None], rest, 0.0)


def _standardised(parts: list[tuple[Array, int]], order: np.ndarray, origin: np.ndarray, features: int) -> Moments:
    arrays, counts = zip(*parts, strict=True)
    return _standardise_all(arrays, order, origin, counts, features)


@functools.partial(jax.jit, static_argnums=(3, 4))
def _standardise_all(
    parts: tuple[Array, ...], order: Array, origin: Array, counts: tuple[int, ...], features: int
) -> Moments:
    sums = jnp.concatenate(
        [part[:count].reshape(-1, *part.shape[2:]) for part, count in zip(parts, counts, strict=True)]
    )
    return jax.vmap(functools.partial(_standardise, origin=origin, features=features))(sums[order])


def _standardise(sums: Float[Array, "term term"], origin: Array, features: int) -> Moments:
    count = sums[-1, -1]
    offset = sums[-1, :-1] / count
    mean = origin + offset
    covariance = sums[:-1, :-1] / count - jnp.outer(offset, offset)
    variance = jnp.diag(covariance)
    varies = (variance > _ROUNDING * jnp.diag(sums)[:-1] / count) & (variance > (_ROUNDING * mean) ** 2)
    scale = jnp.sqrt(jnp.where(varies, variance, jnp.inf))[:features]
    return Moments(
        count=count,
        mean=mean[:features],
        scale=scale,
        gram=covariance[:features, :features] / jnp.outer(scale, scale),
        cross=covariance[:features, features:] / scale[:, None],
        target_mean=mean[features:],
        target_variance=jnp.maximum(variance[features:], 0.0),
    )
