"""Many fits applied to their own events, in tiles of one size, so that one program and few calls serve them all."""

import copy
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Int

from cdms_jax import runtime
from cdms_jax.errors import require
from cdms_jax.models.applying import Kernels, compiled, each_seed, pooled
from cdms_jax.models.base import Estimate, Model, Params

_FEWEST_PLACED = 0.9
_FEWEST_FITS = 16
_MOST_PADDED_BYTES = 2**25
_TILE_EVENTS = 256
_TILES_ON_A_CORE = 16
_MOST_TILES = 256
_BYTES_AN_EVENT = 2**16  # a generous guess at a model's working memory


class Task(NamedTuple):
    fits: Int[np.ndarray, " fit"]  # rows of the parameters: one for each seed, or one for all
    events: Int[np.ndarray, " event"]


class Score(NamedTuple):
    """The last axis of the sums is: training events, validation events."""

    estimate: Estimate  # the seeds' mean, for each event
    by_event: Any  # (event, 2): squared errors, summed over the seeds
    by_seed: Any  # (seed, 2): squared errors, summed over the events

    @property
    def placed(self) -> Bool[np.ndarray, " event"]:
        """The others, such as pulses too weak for a model of waveforms, are in none of the sums."""
        return np.isfinite(self.estimate.position).all(axis=1)


class _Tile(NamedTuple):
    fits: Any  # (seed,)
    real: Any  # (slot,): false for padding
    x: Any
    y: Any
    validation: Any  # (slot, seed)


class Scorer:
    """Keeps the fits and the table on the device."""

    def __init__(self, model: Model, params: Params, x: np.ndarray, y: np.ndarray) -> None:
        self._score = Kernels(score_kernel).of(model)
        self._params = runtime.to_device(_in_a_few_sizes(params) if model.is_traceable else params)
        self._table = runtime.to_device((x, y))

    def on(self, x: np.ndarray, y: np.ndarray) -> Scorer:
        """The same fits, for another table."""
        other = copy.copy(self)
        other._table = runtime.to_device((x, y))
        return other

    def __call__(self, tasks: Sequence[Task], validation: Bool[np.ndarray, "event seed"]) -> list[Score]:
        counts = np.array([-(-len(task.events) // _TILE_EVENTS) for task in tasks])
        fits = np.repeat([task.fits for task in tasks], counts, axis=0)
        events = np.concatenate([_in_tiles(task.events) for task in tasks])
        table = (*self._table, runtime.to_device(validation))
        real = events >= 0
        rows = np.where(real, events, events[:, :1])
        take_rows = runtime.row_taker()

        def run(tiles: np.ndarray) -> Score:
            filled = _Tile(fits[tiles], real[tiles], *take_rows(table, rows[tiles]))
            return runtime.in_float64(self._score, self._params, filled)

        most = runtime.batch_size(_BYTES_AN_EVENT * _TILE_EVENTS, cpu=_TILES_ON_A_CORE, most=_MOST_TILES)
        tiles = runtime.over_groups(run, len(events), runtime.padded_size(len(events), most))
        ends = np.cumsum(counts)
        return [
            _joined(runtime.take(tiles, slice(end - count, end)), len(task.events))
            for task, count, end in zip(tasks, counts, ends, strict=True)
        ]


def require_placed(placed: Bool[np.ndarray, " event"]) -> None:
    """An error that left out many events would say little."""
    require(
        placed.mean() >= _FEWEST_PLACED,
        f"the model gives no position for {1 - placed.mean():.0%} of the events, and so has no error to quote. "
        "Are they too weak, or do some files have their amplitudes in another unit?",
    )


def _in_a_few_sizes(params: Params) -> Params:
    """Small fits are padded, so that the model's program is not compiled again for another number of folds."""
    leaves = jax.tree.leaves(params)
    count = len(leaves[0]) if leaves else 1
    size = next(size for size in (_FEWEST_FITS * 4**power for power in itertools.count()) if size >= count)
    is_small = sum(leaf.nbytes for leaf in leaves) * size <= _MOST_PADDED_BYTES * count
    return runtime.padded(params, size) if is_small else params


def _in_tiles(events: np.ndarray) -> Int[np.ndarray, "tile slot"]:
    """Padded with −1."""
    return np.pad(events.astype(np.int32), (0, -len(events) % _TILE_EVENTS), constant_values=-1).reshape(
        -1, _TILE_EVENTS
    )


def _joined(tiles: Score, events: int) -> Score:
    estimate, by_event = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:events], tiles[:2])
    return Score(estimate, by_event, tiles.by_seed.sum(axis=0))


@functools.cache
def score_kernel(model: Model) -> Callable[[Any, Any], Score]:
    def score_tile(params: Params, tile: _Tile) -> Score:
        seeds = each_seed(model, runtime.take(params, tile.fits), tile.x.astype(tile.y.dtype))
        estimate = pooled(seeds)
        counted = tile.real & jnp.isfinite(estimate.position).all(axis=1)
        squares = jnp.where(counted[None], ((seeds.position - tile.y[None]) ** 2).sum(axis=2), 0.0)
        parts = [jnp.where(rows.T, squares, 0.0) for rows in (~tile.validation, tile.validation)]
        by_seed, by_event = (jnp.stack([part.sum(axis=axis) for part in parts], axis=1) for axis in (1, 0))
        return Score(estimate, by_event, by_seed)

    over = runtime.map_items if model.is_traceable else jax.lax.map

    def score_tiles(params: Params, tiles: _Tile) -> Score:
        return over(functools.partial(score_tile, params), tiles)

    return compiled(model, score_tiles)
