"""Each split's means and covariances."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from cdms_jax import runtime
from cdms_jax.models.sums import ROUNDING, Table, grid_sums

if TYPE_CHECKING:
    from cdms_jax.models.data import TrainingData

_EVENTS_FOR_THE_ORIGIN = 31


class Moments(NamedTuple):
    """Of each split's training events. X is standardised and y is centred."""

    count: Any  # (split,)
    mean: Any  # (split, feature)
    scale: Any  # (split, feature); infinite for a constant column, which standardises to zero
    gram: Any  # (split, feature, feature): XᵀX / N. It stays on the device, in float64
    cross: Any  # (split, feature, target): Xᵀy / N
    target_mean: Any  # (split, target)
    target_variance: Any  # (split, target)


def moments_of(data: "TrainingData") -> Moments:
    first = data.train_events(0)[:_EVENTS_FOR_THE_ORIGIN]
    origin = np.median(np.hstack([data.x[first], data.y[first]]), axis=0)
    table = runtime.to_device(Table(data.x, data.y, origin))
    sums, order = [], []
    for splits in _grids(data):
        sums += grid_sums(data, table, splits)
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
    varies = (variance > ROUNDING * jnp.diag(sums)[:-1] / count) & (variance > (ROUNDING * mean) ** 2)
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
