"""The arrays that a model learns from, and each split's means and covariances."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from cdms_jax import runtime

# A variance this small beside the sums that it came from is rounding error: the column is constant.
_ROUNDING = 1e-13


class Moments(NamedTuple):
    """Of each split's training events. X is standardised and y is centred."""

    count: Any  # (split,)
    mean: Any  # (split, feature)
    scale: Any  # (split, feature); infinite for a constant column, which standardises to zero
    gram: Any  # (split, feature, feature): XᵀX / N
    cross: Any  # (split, feature, target): Xᵀy / N
    target_mean: Any  # (split, target)
    target_variance: Any  # (split, target)


@dataclass(frozen=True, eq=False)
class TrainingData:
    """One table and many splits of it. An event outside both of a split's masks has no effect on its fit."""

    x: Float[np.ndarray, "event feature"]
    y: Float[np.ndarray, "event target"]
    names: tuple[str, ...]
    runs: Int[np.ndarray, " event"]  # events of one source position share a number
    train: Bool[np.ndarray, "split event"]
    validation: Bool[np.ndarray, "split event"]
    seeds: Int[np.ndarray, " split"]

    @functools.cached_property
    def pools(self) -> tuple[Bool[np.ndarray, "pool event"], Int[np.ndarray, " split"]]:
        """The distinct sets of training plus validation events, and which one each split draws on."""
        numbers: dict[bytes, int] = {}
        packed = (np.packbits(a | b).tobytes() for a, b in zip(self.train, self.validation, strict=True))
        owner = np.array([numbers.setdefault(pool, len(numbers)) for pool in packed])
        first = np.unique(owner, return_index=True)[1]
        return self.train[first] | self.validation[first], owner

    @functools.cached_property
    def moments(self) -> Moments:
        """Each split's sums are its pool's less its validation part's, which is a quarter of the work."""
        pools, owner = self.pools
        table = runtime.to_device((self.x, self.y))
        rows = [np.flatnonzero(pool)[:31] for pool in pools]
        origin = np.array([np.median(np.hstack([self.x[some], self.y[some]]), axis=0) for some in rows])
        masks, origins = [*pools, *self.validation], np.concatenate([origin, origin[owner]])
        chunk = 384 if len(self.x) < 2**15 else 4096

        def run(members: np.ndarray) -> np.ndarray:
            events, counts = event_numbers([masks[member] for member in members], len(self.x), chunk)
            return runtime.in_float64(sums_kernel(), table, (events, counts, origins[members]))

        size = runtime.batch_size(16 * chunk * self.x.shape[1] + 4 * len(self.x), cpu=5, most=len(masks))
        sums = runtime.over_groups(run, len(masks), size)
        whole = sums[owner]
        return _standardise(whole - sums[len(pools) :], whole, origin[owner], self.x.shape[1])


def event_numbers(masks: Any, most: int, chunk: int) -> tuple[Int[np.ndarray, "split chunks chunk"], np.ndarray]:
    """Each mask's events in whole chunks, padded with its first event, and how many are real."""
    events = np.zeros((len(masks), max(1, -(-most // chunk)) * chunk), np.int32)
    counts = np.zeros(len(masks), np.int32)
    for row, mask in enumerate(masks):
        chosen = np.flatnonzero(mask)
        events[row], counts[row] = chosen[0] if len(chosen) else 0, len(chosen)
        events[row, : len(chosen)] = chosen
    return events.reshape(len(masks), -1, chunk), counts


def gather(values: Array, events: Array) -> Array:
    return values.at[events].get(mode="promise_in_bounds", wrap_negative_indices=False)


@functools.cache
def sums_kernel() -> Callable[[Any, Any], Array]:
    """ZᵀZ over chosen events, for Z = [x, y] − origin with a column of ones added."""

    def sums(table: tuple[Array, Array], job: tuple[Array, Array, Array]) -> Array:
        events, count, origin = job
        chunk = events.shape[1]

        def add(number: Array, total: Array) -> Array:
            z = jnp.hstack([gather(part, events[number]) for part in table]) - origin[None]
            real = (number * chunk + jnp.arange(chunk) < count)[:, None]
            z = jnp.where(real, jnp.pad(z, ((0, 0), (0, 1)), constant_values=1.0), 0.0)
            return total + runtime.matmul(z.T, z)

        return jax.lax.fori_loop(0, -(-count // chunk), add, jnp.zeros((len(origin) + 1,) * 2))

    if runtime.on_cpu():  # one after another, each stops at its own length
        return runtime.compile_sharded(lambda table, jobs: jax.lax.map(functools.partial(sums, table), jobs))
    return runtime.compile_sharded(jax.vmap(sums, in_axes=(None, 0)))


def _standardise(sums: np.ndarray, whole: np.ndarray, origin: np.ndarray, features: int) -> Moments:
    count = sums[:, -1, -1]
    offset = sums[:, -1, :-1] / count[:, None]
    covariance = sums[:, :-1, :-1] / count[:, None, None] - offset[:, :, None] * offset[:, None, :]
    variance, mean = np.einsum("sii->si", covariance), origin + offset
    varies = variance > _ROUNDING * np.einsum("sii->si", whole)[:, :-1] / count[:, None]
    varies &= variance > (_ROUNDING * mean) ** 2
    scale = np.sqrt(np.where(varies, variance, np.inf))[:, :features]
    return Moments(
        count=count,
        mean=mean[:, :features],
        scale=scale,
        gram=covariance[:, :features, :features] / (scale[:, :, None] * scale[:, None, :]),
        cross=covariance[:, :features, features:] / scale[:, :, None],
        target_mean=mean[:, features:],
        target_variance=np.maximum(variance[:, features:], 0.0),
    )
