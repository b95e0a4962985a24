"""What all networks share: scaling, the head that learns σ, and the bridge to the training loop."""

import abc
import importlib.util
from dataclasses import dataclass, field, replace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cdms_jax.errors import require
from cdms_jax.models.base import Estimate, Fit, Model, Params
from cdms_jax.models.data import TrainingData
from cdms_jax.models.exhibits import Curves, Exhibit
from cdms_jax.models.networks.draws import Noise
from cdms_jax.models.networks.layers import SpreadHead
from cdms_jax.models.networks.learner import Learner
from cdms_jax.models.networks.rates import Rates
from cdms_jax.models.networks.settings import Trainer
from cdms_jax.models.networks.trainer import Inputs, train
from cdms_jax.settings import require_positive

_SPREAD = "spread_head"  # among the parameters, beside the module's own layers


@dataclass(frozen=True)
class Network(Model):
    """Its outputs are in mm. The loss gets l1 Σ|w| + l2 Σw² over the kernels."""

    dropout: float = 0.5
    batch_norm: bool = True
    l1: float = 0.0
    l2: float = 0.0
    trainer: Trainer = field(default_factory=Trainer)

    def __post_init__(self) -> None:
        require(0 <= self.dropout < 1, f"model.dropout must be at least 0 and below 1, not {self.dropout}.")
        require_positive(self, "model.", "l1", "l2", or_zero=True)
        require(
            not self.trainer.tensorboard or importlib.util.find_spec("tensorboardX"),
            "trainer.tensorboard needs an extra: pip install '.[tensorboard]'",
        )

    @abc.abstractmethod
    def init(self, key: Array, x: Array, targets: int) -> Params:
        """The module's variables."""

    @abc.abstractmethod
    def apply(self, variables: Params, x: Array, noise: Noise | None) -> tuple[Float[Array, "event target"], Params]:
        """The positions, and the collections other than the parameters. `noise` is None outside training."""

    def layout(self, names: tuple[str, ...]) -> np.ndarray:
        """The feature behind each of the module's inputs, in their shape; −1 stands for a zero."""
        return np.arange(len(names))

    def initial(self, key: Array, x: Array, targets: int, *, with_spread: bool) -> Params:
        variables = dict(self.init(key, x, targets))
        if with_spread:
            head = SpreadHead(targets).init(jax.random.fold_in(key, 1), x)
            variables["params"] = {**variables["params"], _SPREAD: head["params"]}
        return variables

    def estimate(self, variables: Params, x: Array, noise: Noise | None) -> tuple[Estimate, Params]:
        layers = dict(variables["params"])
        head = layers.pop(_SPREAD, None)
        position, statistics = self.apply(variables | {"params": layers}, x, noise)
        if head is None:
            return Estimate(position), statistics
        return Estimate(position, jnp.asarray(SpreadHead(position.shape[1]).apply({"params": head}, x))), statistics

    def for_prediction(self) -> Network:
        return replace(self, dropout=0.0, l1=0.0, l2=0.0, trainer=Trainer())

    def fit(self, data: TrainingData) -> Fit:
        layout = self.layout(data.names)
        mean = np.asarray(data.moments.mean)[:, layout]
        scale = np.where(layout >= 0, np.asarray(data.moments.scale)[:, layout], np.inf)
        inputs = Inputs(data.x[:, layout], mean, scale)
        variables, history = train(self._learner(data, layout.shape), data, inputs, self._rates(), self.trainer)
        layouts = np.stack([layout] * len(data.seeds))
        return Fit({"mean": mean, "scale": scale, "layout": layouts, "variables": variables}, history)

    def describe(self, fit: Fit, names: tuple[str, ...], targets: tuple[str, ...]) -> list[Exhibit]:
        caption = (
            "Learning curves: the seeds' median, and their central 68%. "
            f"The median best epoch is {1 + np.median(fit.history['best_epoch']):.0f}."
        )
        lines = {"training batches": fit.history["train"], "validation": fit.history["validation"]}
        epochs = 1 + np.arange(fit.history["train"].shape[1])
        return [Curves("learning_curves", caption, epochs, lines, "epoch", "RMSE (mm)", logarithmic=True)]

    def predict(self, params: Params, x: Float[Array, "event feature"]) -> Estimate:
        inputs = (x[:, params["layout"]] - params["mean"][None]) / params["scale"][None]
        estimate, _ = self.estimate(params["variables"], inputs.astype(jnp.float32), None)
        return jax.tree.map(lambda part: part.astype(x.dtype), estimate)

    def _learner(self, data: TrainingData, inputs: tuple[int, ...]) -> Learner:
        trainer = self.trainer
        return Learner(
            network=self.for_prediction(),
            inputs=inputs,
            targets=data.y.shape[1],
            batch=int(min(trainer.batch_size, data.train_counts.min())),
            optimizer=trainer.optimizer,
            schedule=trainer.learning_rate if callable(trainer.learning_rate) else trainer.schedule,
            loss=trainer.loss,
        )

    def _rates(self) -> Rates:
        trainer = self.trainer
        return Rates(
            learning_rate=np.nan if callable(trainer.learning_rate) else trainer.learning_rate,
            weight_decay=trainer.weight_decay,
            huber_mm=trainer.huber_mm,
            dropout=self.dropout,
            l1=self.l1,
            l2=self.l2,
        )


@dataclass(frozen=True)
class Tuned(Network):
    """A built-in network, made of the layers in `layers`."""

    @abc.abstractmethod
    def module(self, targets: int) -> nn.Module:
        """Called as `(x, noise)`."""

    def init(self, key: Array, x: Array, targets: int) -> Params:
        return dict(self.module(targets).init(key, x, None))

    def apply(self, variables: Params, x: Array, noise: Noise | None) -> tuple[Float[Array, "event target"], Params]:
        module = self.module(len(variables["params"]["output"]["bias"]))
        return module.apply(variables, x, noise, mutable=collections_of(variables))  # type: ignore[return-value]


def collections_of(variables: Params) -> list[str]:
    """Those that a step may change."""
    return [name for name in variables if name != "params"]
