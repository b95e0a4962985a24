"""Training all of a network's splits: in vmapped groups, a stretch of epochs a call, and resumable between calls."""

import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from cdms_jax import progress, runtime
from cdms_jax.errors import require
from cdms_jax.io.journal import Journal, current_journal, digest
from cdms_jax.models.base import Params
from cdms_jax.models.data import TrainingData
from cdms_jax.models.networks.learner import MOST_EPOCHS_A_CALL, Learner, Shared, Split, State
from cdms_jax.models.networks.rates import Rates
from cdms_jax.models.networks.settings import Trainer

_WORK_A_CALL = 2e9  # weights × events × seeds: about a second on a CPU, between reports of progress
_VALIDATION_CHUNK = 384
_WEIGHTS_ON_A_CORE = 2**16  # with their moments and activations, so many stay in a core's cache
_MOST_SPLITS_ON_A_CORE = 5
_LARGEST_OFFSET = 1e3  # in standard deviations; a larger one would swamp float32


class Inputs(NamedTuple):
    """The features in the module's layout, and each split's scaling of them."""

    x: Float[np.ndarray, "event ..."]
    mean: Float[np.ndarray, "split ..."]
    scale: Float[np.ndarray, "split ..."]


class Program(NamedTuple):
    start: Callable[[Shared, Split], State]
    run: Callable[[Any, tuple[Split, State]], tuple[State, Any]]


def train(
    learner: Learner, data: TrainingData, inputs: Inputs, rates: Rates, trainer: Trainer
) -> tuple[Params, dict[str, np.ndarray]]:
    """Each split's variables at its best epoch, and the RMSE curves (split, epoch), NaN after a stop."""
    require(
        data.validation_counts.all(), "A network needs validation events to choose its epoch, and a split has none."
    )
    require(learner.packing.size, "The module has no parameters to train.")
    inputs = _recentred(inputs)
    x, y = runtime.to_device((inputs.x.astype(np.float32), data.y.astype(np.float32)))
    shared = Shared(
        x=x,
        y=y,
        rates=Rates(*map(np.float32, rates)),
        total_epochs=np.int32(trainer.epochs),
        patience=np.int32(trainer.patience or trainer.epochs),
        steps=None,  # each group has its own
    )
    order = np.argsort(-data.train_counts, kind="stable")  # splits of like length share a group
    size = _group_size(learner, data)
    program = (program_for if learner.is_built_in else program_for.__wrapped__)(learner)  # see `Kernels`
    with progress.task("Training", -(-len(order) // size) * trainer.epochs) as advance:
        job = _Job(learner, program, data, inputs, shared, current_journal(), advance, threading.Event())
        trained = runtime.over_groups(lambda places: job.train(order[places]), len(order), size, job.abandoned.set)
    return runtime.take(trained, np.argsort(order))


@functools.lru_cache(maxsize=32)
def program_for(learner: Learner) -> Program:
    def run(stretch: tuple[Shared, Any, Any], group: tuple[Split, State]) -> tuple[State, Any]:
        return jax.vmap(functools.partial(learner.run, *stretch))(*group)

    start = jax.vmap(learner.start, in_axes=(None, 0))
    return Program(runtime.compile_sharded(start), runtime.compile_sharded(run, one_core=True))


@dataclass(frozen=True, eq=False)
class _Job:
    learner: Learner
    program: Program
    data: TrainingData
    inputs: Inputs
    shared: Shared
    journal: Journal | None
    advance: progress.Advance
    abandoned: threading.Event

    def train(self, members: Int[np.ndarray, " member"]) -> tuple[Params, dict[str, np.ndarray]]:
        with jax.enable_x64(False):  # whatever the importing program has chosen
            state, curves = self._all_epochs(members)
        best = jax.device_get(state.best)
        history = {
            "train": curves[..., 0],
            "validation": curves[..., 1],
            "best_epoch": best.epoch,
            "diverged": ~np.isfinite(state.learned.weights).all(axis=1) | np.isinf(best.rmse),
        }
        return self.learner.variables(best.weights, best.statistics), history

    def _all_epochs(self, members: np.ndarray) -> tuple[State, np.ndarray]:
        epochs = int(self.shared.total_epochs)
        events = self.data.train_counts[members].max()
        # A GPU must ask the host after every step of a loop whose length was not compiled in.
        shared = self.shared._replace(steps=np.int32(events // self.learner.batch) if runtime.on_cpu() else None)
        splits = jax.device_put(self._splits(members))
        entry = f"splits-{digest(members.tolist())}"  # another machine forms other groups
        curves = np.full((len(members), epochs, 2), np.nan, np.float32)
        epoch, state, curves = self._resumed(entry, (0, self.program.start(shared, splits), curves))
        self.advance(epoch)
        work = self.learner.packing.size * events * len(members) if runtime.on_cpu() else 1
        stride = int(np.clip(_WORK_A_CALL // work, 1, MOST_EPOCHS_A_CALL))
        while epoch < epochs and not self.abandoned.is_set():
            count = min(stride, epochs - epoch)
            state, latest = self.program.run((shared, np.int32(epoch), np.int32(count)), (splits, state))
            curves[:, epoch : epoch + count] = np.asarray(latest)[:, :count]
            if epoch + count > np.asarray(state.best.epoch).max() + shared.patience:  # every split has stopped
                count = epochs - epoch
            epoch += count
            self.advance(count)
            if self.journal:
                self.journal.put_now_and_then(entry, _as_arrays((epoch, state, curves)), last=epoch == epochs)
        return state, curves

    def _splits(self, members: np.ndarray) -> Split:
        """Padded to the longest of all, so that every group has the same shapes."""
        data = self.data
        most_checks = int(data.validation_counts.max())
        chunks = -(-most_checks // _VALIDATION_CHUNK)
        chunk = -(-most_checks // chunks)
        validation = _padded([data.validation_events(split) for split in members], chunks * chunk)
        return Split(
            seed=data.seeds[members].astype(np.uint32),
            mean=self.inputs.mean[members].astype(np.float32),
            inverse_scale=(1 / self.inputs.scale[members]).astype(np.float32),
            train=_padded([data.train_events(split) for split in members], int(data.train_counts.max())),
            train_count=data.train_counts[members].astype(np.int32),
            validation=validation.reshape(len(members), chunks, chunk),
            validation_count=data.validation_counts[members].astype(np.int32),
        )

    def _resumed(self, entry: str, fresh: Any) -> Any:
        if not self.journal:
            return fresh
        leaves, structure = jax.tree.flatten(fresh)
        saved = zip(leaves, self.journal.get(entry, _as_arrays(fresh)), strict=True)
        return jax.tree.unflatten(structure, [_like(leaf, value) for leaf, value in saved])


def _group_size(learner: Learner, data: TrainingData) -> int:
    """On a CPU, the size that gives every core the same number of groups with the least padding."""
    splits = len(data.seeds)
    weights = learner.packing.size
    most = int(np.clip(_WEIGHTS_ON_A_CORE // weights, 1, _MOST_SPLITS_ON_A_CORE))
    rounds = -(-splits // (most * runtime.cores()))
    # Groups of any size above one round alike, so a seed's result does not depend on the number of seeds or cores.
    even = max(-(-splits // (rounds * runtime.cores())), min(most, 2))
    state_and_activations = 64 * weights + 16 * learner.batch * weights // np.prod(learner.inputs)
    split_bytes = int(state_and_activations + 16 * len(data.x))
    return runtime.batch_size(split_bytes, cpu=even, most=splits)


def _recentred(inputs: Inputs) -> Inputs:
    """Only a huge offset is taken out, so that other splits' events have no say in a split's rounding."""
    origin = np.where(np.abs(inputs.mean[0]) > _LARGEST_OFFSET * inputs.scale[0], inputs.mean[0], 0.0)
    return Inputs(inputs.x - origin, inputs.mean - origin, inputs.scale) if origin.any() else inputs


def _padded(events: list[np.ndarray], length: int) -> Int[np.ndarray, "split slot"]:
    return np.array([np.pad(some, (0, length - len(some)), mode="edge") for some in events], np.int32)


def _as_arrays(tree: Any) -> tuple[Any, ...]:
    """An optimizer's state may be any tree, and may hold random keys."""
    return tuple(jax.random.key_data(leaf) if _is_key(leaf) else leaf for leaf in jax.tree.leaves(tree))


def _like(leaf: Any, array: Any) -> Any:
    if _is_key(leaf):
        return jax.random.wrap_key_data(array, impl=jax.random.key_impl(leaf))
    return array.view(leaf.dtype) if np.asarray(array).dtype.kind == "V" else array  # NumPy saves bfloat16 as bytes


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
