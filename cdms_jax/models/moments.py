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
_CHUNK_EVENTS = (32, 512)  # the fewest and the most in one matrix product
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
    blocks = block_of.ravel()[data.runs]
    seen = ~hidden.all(axis=0)[data.runs]

    def summed(masks: list[np.ndarray], size: int, total: Array | None) -> Array:
        events, of_chunk = zip(*(_in_chunks(mask & seen, blocks) for mask in masks), strict=True)
        layout = _Blocks(of_chunk[0], 1.0 * ~hidden[:, first])
        with jax.enable_x64(True):
            return sums_kernel()((table, layout, total), runtime.padded(np.stack(events), size))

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
    mask: Bool[np.ndarray, " event"], blocks: Int[np.ndarray, " event"]
) -> tuple[Int[np.ndarray, "chunk slot"], Int[np.ndarray, " chunk"]]:
    """The chosen events in chunks that each hold one block, padded with −1; and each chunk's block."""
    events = np.flatnonzero(mask).astype(np.int32)
    events = events[np.argsort(blocks[events].astype(np.int16), kind="stable")]
    sizes = np.bincount(blocks[events])
    slots = int(np.clip(2 ** np.floor(np.log2(np.median(sizes[sizes > 0]) / 6 + 1)), *_CHUNK_EVENTS))
    chunks = -(-sizes // slots)
    padding = chunks * slots - sizes
    padded = np.insert(events, np.repeat(np.cumsum(sizes), padding), -1)
    return padded.reshape(-1, slots), np.repeat(np.arange(len(sizes)), chunks)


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

    def add(totals: Array, chunk: tuple[Array, Array]) -> tuple[Array, None]:
        rows, block = chunk
        values = jnp.hstack([runtime.gather(part, jnp.maximum(rows, 0)) for part in (table.x, table.y)])
        terms = jnp.pad(values - table.origin[None], ((0, 0), (0, 1)), constant_values=1.0)
        terms = jnp.where(rows[:, None] >= 0, terms, 0.0)
        transposed = jax.lax.optimization_barrier(terms.T)  # a CPU's fast kernel takes no transposed operand
        return totals.at[block].add(runtime.matmul(transposed, terms)), None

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
