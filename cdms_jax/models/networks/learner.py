"""One split's training, as pure functions: a step, an epoch, and a stretch of epochs."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, UInt32

from cdms_jax.models import own_object
from cdms_jax.models.base import Estimate, Params
from cdms_jax.models.networks import draws, losses, optimizers
from cdms_jax.models.networks.draws import Noise
from cdms_jax.models.networks.packing import Packing
from cdms_jax.models.networks.rates import Rates
from cdms_jax.runtime import gather

MOST_EPOCHS_A_CALL = 50


@runtime_checkable
class Architecture(Protocol):
    """What training needs of a `Network`."""

    def initial(self, key: Array, x: Array, targets: int, *, with_spread: bool) -> Params: ...

    def estimate(self, variables: Params, x: Array, noise: Noise | None) -> tuple[Estimate, Params]: ...


class Shared(NamedTuple):
    """What all the splits of a call have in common."""

    x: Any  # (event, *input)
    y: Any  # (event, target)
    rates: Rates
    total_epochs: Any
    patience: Any
    steps: Any  # in an epoch of the longest of these splits; None for as many as their padded events allow


class Split(NamedTuple):
    seed: Any
    mean: Any  # (*input,)
    inverse_scale: Any
    train: Any  # (slot,): event numbers, padded
    train_count: Any
    validation: Any  # (chunk, slot): likewise
    validation_count: Any


class Batch(NamedTuple):
    x: Any
    y: Any


class Learned(NamedTuple):
    weights: Any  # packed
    statistics: Any  # the other collections, such as BatchNorm's
    optimizer: Any


class Best(NamedTuple):
    weights: Any
    statistics: Any
    rmse: Any
    epoch: Any


class State(NamedTuple):
    learned: Learned
    best: Best


@dataclass(frozen=True)
class Learner:
    """All that a compiled program depends on, but for the arrays' shapes."""

    network: Architecture
    inputs: tuple[int, ...]
    targets: int
    batch: int
    optimizer: Any
    schedule: Any
    loss: Any

    @property
    def is_built_in(self) -> bool:
        """Whether it runs none of a user's code."""
        chosen_by_name = all(isinstance(part, str) for part in (self.optimizer, self.schedule, self.loss))
        return chosen_by_name and own_object(self.network) is None

    @functools.cached_property
    def packing(self) -> Packing:
        return Packing(jax.eval_shape(self._initial, jax.ShapeDtypeStruct((), jnp.uint32)).get("params", {}))

    def start(self, shared: Shared, split: Split) -> State:
        statistics = self._initial(split.seed)
        weights = self.packing.packed(statistics.pop("params"))
        learned = Learned(weights, statistics, self._update_rule(shared, split).init(weights))
        return State(learned, Best(jnp.full_like(weights, jnp.nan), statistics, jnp.float32(jnp.inf), jnp.int32(-1)))

    def run(
        self, shared: Shared, first: Int[Array, ""], count: Int[Array, ""], split: Split, state: State
    ) -> tuple[State, Float[Array, "epoch 2"]]:
        """`count` epochs from number `first`, with each one's training and validation RMSE."""

        def next_epoch(done: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
            state, curves = carry
            state, point = self._epoch(shared, split, state, first + done)
            return state, curves.at[done].set(point)

        return jax.lax.fori_loop(0, count, next_epoch, (state, jnp.zeros((MOST_EPOCHS_A_CALL, 2), jnp.float32)))

    def variables(self, weights: Any, statistics: Params) -> Params:
        return {"params": self.packing.unpacked(weights), **statistics}

    def _epoch(self, shared: Shared, split: Split, state: State, number: Array) -> tuple[State, Float[Array, " 2"]]:
        salt = draws.derive(draws.scramble(split.seed), number)
        learned, train_rmse = self._steps(shared, split, state.learned, salt)
        rmse = self._validation_rmse(shared, split, learned)
        is_going = number <= state.best.epoch + shared.patience
        is_best = is_going & (rmse < state.best.rmse)
        best = _where(is_best, Best(learned.weights, learned.statistics, rmse, number), state.best)
        point = jnp.where(is_going, jnp.stack([train_rmse, rmse]), jnp.nan)
        return State(_where(is_going, learned, state.learned), best), point

    def _steps(self, shared: Shared, split: Split, learned: Learned, salt: Array) -> tuple[Learned, Float[Array, ""]]:
        """An epoch's steps, and the mean of their RMSE."""
        own_steps = split.train_count // self.batch
        most_steps = len(split.train) // self.batch
        order = draws.shuffled_batches(draws.scramble(salt), split.train_count, most_steps=most_steps, size=self.batch)

        def next_step(step: Array, carry: tuple[Learned, Array]) -> tuple[Learned, Array]:
            learned, total = carry
            batch = _batch(shared, split, gather(split.train, order[step]))
            learned, rmse = self._step(shared, split, learned, batch, draws.derive(salt, step))
            return _where(step < own_steps, (learned, total + rmse), carry)  # a shorter split waits for its group

        steps = most_steps if shared.steps is None else shared.steps
        learned, total = jax.lax.fori_loop(0, steps, next_step, (learned, jnp.float32(0)))
        return learned, total / own_steps

    def _step(
        self, shared: Shared, split: Split, learned: Learned, batch: Batch, salt: UInt32[Array, ""]
    ) -> tuple[Learned, Float[Array, ""]]:
        noise = Noise(shared.rates.dropout, salt)

        def objective(weights: Array) -> tuple[Array, tuple[Params, Array]]:
            estimate, statistics = self.network.estimate(self.variables(weights, learned.statistics), batch.x, noise)
            rmse = losses.rmse(estimate.position - batch.y)
            return losses.loss_of(self.loss, estimate, batch.y, shared.rates), (statistics, rmse)

        (loss, (statistics, rmse)), slope = jax.value_and_grad(objective, has_aux=True)(learned.weights)
        change, optimizer = self._update_rule(shared, split).update(
            slope, learned.optimizer, learned.weights, value=loss, value_fn=lambda weights: objective(weights)[0]
        )
        return Learned(optax.apply_updates(learned.weights, change), statistics, optimizer), rmse

    def _validation_rmse(self, shared: Shared, split: Split, learned: Learned) -> Float[Array, ""]:
        variables = self.variables(learned.weights, learned.statistics)

        def squares_of(events: Array) -> Array:
            chunk = _batch(shared, split, events)
            estimate, _ = self.network.estimate(variables, chunk.x, None)
            return ((estimate.position - chunk.y) ** 2).sum(axis=1)

        squares = jax.lax.map(squares_of, split.validation).ravel()
        is_real = jnp.arange(len(squares)) < split.validation_count
        return jnp.sqrt(jnp.where(is_real, squares, 0.0).sum() / split.validation_count)

    def _initial(self, seed: UInt32[Array, ""]) -> Params:
        key = jax.random.key(seed, impl="threefry2x32")
        x = jnp.zeros((self.batch, *self.inputs), jnp.float32)
        return self.network.initial(key, x, self.targets, with_spread=self.loss == "gaussian")

    def _update_rule(self, shared: Shared, split: Split) -> optax.GradientTransformationExtraArgs:
        steps = shared.total_epochs * (split.train_count // self.batch)
        return optimizers.update_rule(self.optimizer, self.schedule, shared.rates, steps, self.packing)


def _batch(shared: Shared, split: Split, events: Int[Array, " event"]) -> Batch:
    standardised = (gather(shared.x, events) - split.mean[None]) * split.inverse_scale[None]
    return Batch(standardised, gather(shared.y, events))


def _where(condition: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda one, other: jnp.where(condition, one, other), new, old)
