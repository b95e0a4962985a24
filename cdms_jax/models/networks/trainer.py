"""The training loop of all networks: Adam on RMSE, with seeds vmapped, each keeping its best epoch."""

import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from cdms_jax import progress, runtime
from cdms_jax.errors import require
from cdms_jax.io.journal import Journal
from cdms_jax.models.base import Params
from cdms_jax.models.data import TrainingData
from cdms_jax.models.networks import draws
from cdms_jax.models.networks.settings import Trainer
from cdms_jax.runtime import gather

_MOST_EPOCHS_A_CALL = 50
_WORK_A_CALL = 2e9  # weights × events × seeds: about a second on a CPU, between reports of progress
_VALIDATION_CHUNK = 384


class Noise(NamedTuple):
    dropout: Array
    salt: Array


class Rates(NamedTuple):
    """Settings that are traced, so that a sweep over them compiles once."""

    learning_rate: Any
    dropout: Any
    l1: Any
    l2: Any


class _Split(NamedTuple):
    seed: Any
    mean: Any
    inverse_scale: Any
    train: Any
    train_count: Any
    validation: Any
    validation_count: Any


class _State(NamedTuple):
    weights: Array  # flat, so that Adam is one operation and not one for each layer
    statistics: Any
    adam: Any
    best: Any  # (weights, statistics)
    best_rmse: Array
    best_epoch: Array


class Program(NamedTuple):
    start: Callable[[Any, Any], _State]
    run: Callable[[Any, Any], tuple[_State, Array]]
    unpack: Callable[[Any], Params]
    size: int


def train(
    module: nn.Module, data: TrainingData, scaling: Params, rates: Rates, trainer: Trainer, journal: Journal | None
) -> tuple[Params, dict[str, np.ndarray]]:
    """Each split's variables at its best epoch, and the RMSE curves (split, epoch), NaN after a stop."""
    counts, checks = data.train_counts, data.validation_counts
    require(checks.min() > 0, "A network needs validation events to choose its epoch, and a split has none.")
    batch = int(min(trainer.batch_size, counts.min()))
    program = program_for(module, data.x.shape[1:], batch)
    # Only an offset that would swamp float32 is taken out, so that other splits' events have no say.
    origin = np.where(np.abs(scaling["mean"][0]) > 1e3 * scaling["scale"][0], scaling["mean"][0], 0.0)
    table = runtime.to_device(((data.x - origin).astype(np.float32), data.y.astype(np.float32)))
    most_bytes = 64 * program.size + 16 * batch * program.size // data.x[0].size + 16 * len(data.x)
    size = runtime.batch_size(most_bytes, cpu=int(np.clip(2**16 // program.size, 1, 5)), most=len(counts))
    work = program.size * counts.max() * size if runtime.on_cpu() else 1
    stride = int(np.clip(_WORK_A_CALL // work, 1, _MOST_EPOCHS_A_CALL))
    patience = trainer.patience or trainer.epochs
    abandoned = threading.Event()

    def train_group(members: np.ndarray) -> tuple[Params, dict[str, np.ndarray]]:
        splits = _Split(
            data.seeds[members].astype(np.uint32),
            np.float32(scaling["mean"][members] - origin),
            np.float32(1 / scaling["scale"][members]),
            *_in_chunks(
                [data.train_events(split) for split in members], counts.max() + 1, batch
            ),  # the last row is never a whole batch
            *_in_chunks([data.validation_events(split) for split in members], checks.max(), _VALIDATION_CHUNK),
        )
        curves = np.full((len(members), trainer.epochs, 2), np.nan, np.float32)
        saved = (0, program.start(None, splits.seed), curves)
        epoch, state, curves = journal.get(f"seeds-{members[0]}", saved) if journal else saved
        advance(epoch)
        while epoch < trainer.epochs and not abandoned.is_set():
            count = min(stride, trainer.epochs - epoch)
            shared = (table, Rates(*map(np.float32, rates)), np.array([epoch, count, patience], np.int32))
            state, latest = program.run(shared, (splits, state))
            curves[:, epoch : epoch + count] = np.asarray(latest)[:, :count]
            if epoch + count > np.max(state.best_epoch) + patience:
                count = trainer.epochs - epoch
            epoch += count
            advance(count)
            if journal:
                journal.put_now_and_then(f"seeds-{members[0]}", (epoch, state, curves), last=epoch == trainer.epochs)
        best_epoch = np.asarray(state.best_epoch)
        history = {"train": curves[..., 0], "validation": curves[..., 1], "best_epoch": best_epoch}
        history["diverged"] = ~np.isfinite(state.weights).all(axis=1) | np.isinf(state.best_rmse)
        return program.unpack(state.best), history

    with progress.task("Training", -(-len(counts) // size) * trainer.epochs) as advance:
        return runtime.over_groups(train_group, len(counts), size, on_exit=abandoned.set)


@functools.cache
def program_for(module: nn.Module, inputs: tuple[int, ...], batch: int) -> Program:
    def initial(seed: Array) -> Any:
        return module.init(jax.random.key(seed, impl="threefry2x32"), jnp.zeros((1, *inputs), jnp.float32), None)

    shapes = jax.eval_shape(initial, np.uint32(0))["params"]
    named, structure = jax.tree.flatten_with_path(shapes)
    ends = np.cumsum([leaf.size for _, leaf in named])
    penalised = np.concatenate([np.full(leaf.size, "kernel" in str(path[-1]), np.float32) for path, leaf in named])
    adam = optax.scale_by_adam()

    def variables(weights: Any, statistics: Any) -> Params:
        split: Any = np.split if isinstance(weights, np.ndarray) else jnp.split
        pieces = zip(split(weights, ends[:-1], axis=-1), named, strict=True)
        params = jax.tree.unflatten(
            structure, [piece.reshape(piece.shape[:-1] + leaf.shape) for piece, (_, leaf) in pieces]
        )
        return {"params": params, **statistics}

    def start(_: None, seed: Array) -> _State:
        statistics = dict(initial(seed))
        weights = ravel_pytree(statistics.pop("params"))[0]
        untrained = (jnp.full_like(weights, jnp.nan), statistics)
        return _State(weights, statistics, adam.init(weights), untrained, jnp.float32(jnp.inf), jnp.int32(-1))

    def run(shared: Any, job: tuple[_Split, _State]) -> tuple[_State, Array]:
        (x, y), rates, (first_epoch, epochs, patience) = shared
        split, state = job

        def squared_errors(weights: Array, statistics: Any, events: Array, noise: Noise | None) -> Any:
            scaled = (gather(x, events) - split.mean[None]) * split.inverse_scale[None]
            output, updated = module.apply(variables(weights, statistics), scaled, noise, mutable=list(statistics))
            return ((output - gather(y, events)) ** 2).sum(axis=1), updated

        def loss(weights: Array, statistics: Any, events: Array, salt: Array) -> Any:
            errors, statistics = squared_errors(weights, statistics, events, Noise(rates.dropout, salt))
            return jnp.sqrt(errors.mean() + 1e-12), statistics  # the root has no slope at zero

        def step(old: Any, batch: tuple[Array, Array, Array]) -> tuple[Any, Array]:
            (weights, statistics, moments), (events, salt, real) = old, batch
            (rmse, statistics), slope = jax.value_and_grad(loss, has_aux=True)(weights, statistics, events, salt)
            slope += penalised * (rates.l1 * jnp.sign(weights) + 2 * rates.l2 * weights)
            update, moments = adam.update(slope, moments)
            return _where(real, (weights - rates.learning_rate * update, statistics, moments), old), rmse

        def validation_rmse(weights: Array, statistics: Any) -> Array:
            errors = jax.lax.map(lambda events: squared_errors(weights, statistics, events, None)[0], split.validation)
            real = jnp.arange(errors.size).reshape(errors.shape) < split.validation_count
            return jnp.sqrt(jnp.where(real, errors, 0.0).sum() / split.validation_count)

        def epoch(number: Array, carry: tuple[_State, Array]) -> tuple[_State, Array]:
            (state, curves), now = carry, first_epoch + number
            salt, steps = draws.derive(draws.scramble(split.seed), now), jnp.arange(len(split.train) - 1)
            order = draws.shuffled_batches(draws.scramble(salt), split.train_count, most_steps=len(steps), size=batch)
            real = steps < split.train_count // batch  # splits of unequal size idle at the end
            batches = (gather(split.train.reshape(-1), order), draws.derive(salt, steps), real)
            learned, losses = jax.lax.scan(step, state[:3], batches)
            rmse, going = validation_rmse(*learned[:2]), now <= state.best_epoch + patience
            best = _where(going & (rmse < state.best_rmse), (learned[:2], rmse, now), state[3:])
            point = jnp.where(going, jnp.stack([losses.mean(where=real), rmse]), jnp.nan)
            return _State(*_where(going, learned, state[:3]), *best), curves.at[number].set(point)

        return jax.lax.fori_loop(0, epochs, epoch, (state, jnp.zeros((_MOST_EPOCHS_A_CALL, 2), jnp.float32)))

    start_all, run_all = (runtime.compile_sharded(jax.vmap(one, in_axes=(None, 0))) for one in (start, run))
    return Program(start_all, run_all, lambda best: variables(*jax.device_get(best)), int(ends[-1]))


def _in_chunks(events: list[np.ndarray], most: int, chunk: int) -> tuple[np.ndarray, np.ndarray]:
    """Each split's events in whole chunks, padded with its first event, and how many are real."""
    length = max(1, -(-most // chunk)) * chunk
    padded = np.array([np.pad(some, (0, length - len(some)), constant_values=some[0]) for some in events], np.int32)
    return padded.reshape(len(events), -1, chunk), np.array([len(some) for some in events], np.int32)


def _where(condition: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), new, old)
