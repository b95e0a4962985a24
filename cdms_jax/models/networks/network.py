"""What all networks share: penalties, dropout, and the bridge to the training loop."""

import abc
from dataclasses import dataclass, field, replace

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cdms_jax.errors import require
from cdms_jax.io.journal import current_journal
from cdms_jax.models.base import Estimate, Fit, Model, Params
from cdms_jax.models.data import TrainingData
from cdms_jax.models.exhibits import Curves, Exhibit
from cdms_jax.models.networks import trainer as loop
from cdms_jax.models.networks.settings import Trainer
from cdms_jax.settings import require_positive


@dataclass(frozen=True)
class Network(Model):
    """Trained on RMSE in mm, plus l1 Σ|w| + l2 Σw² over the kernels."""

    dropout: float = 0.5
    batch_norm: bool = True
    l1: float = 0.0
    l2: float = 0.0
    trainer: Trainer = field(default_factory=Trainer)

    def __post_init__(self) -> None:
        require(0 <= self.dropout < 1, f"model.dropout must be at least 0 and below 1, not {self.dropout}.")
        require_positive(self, "model.", "l1", "l2", or_zero=True)

    @abc.abstractmethod
    def module(self, targets: int) -> nn.Module:
        """The Flax module, called as `(x, noise)`, where `noise` is None outside training."""

    def layout(self, names: tuple[str, ...]) -> np.ndarray:
        """The feature behind each of the module's inputs, in their shape; −1 stands for a zero."""
        return np.arange(len(names))

    def for_prediction(self) -> Model:
        return replace(self, dropout=0.0, l1=0.0, l2=0.0, trainer=Trainer())

    def fit(self, data: TrainingData) -> Fit:
        rates = loop.Rates(self.trainer.learning_rate, self.dropout, self.l1, self.l2)
        layout, splits = self.layout(data.names), len(data.seeds)
        scaling = {
            "mean": data.moments.mean[:, layout],
            "scale": np.where(layout >= 0, data.moments.scale[:, layout], np.inf),
        }
        module = self.module(data.y.shape[1])
        variables, history = loop.train(
            module, replace(data, x=data.x[:, layout]), scaling, rates, self.trainer, current_journal()
        )
        return Fit({**scaling, "layout": np.stack([layout] * splits), "variables": variables}, history)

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
        module = self.module(len(params["variables"]["params"]["output"]["bias"]))
        return Estimate(jnp.asarray(module.apply(params["variables"], inputs.astype(jnp.float32), None), x.dtype))
