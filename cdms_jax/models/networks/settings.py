"""How networks are trained."""

from dataclasses import dataclass, fields
from typing import Any

from cdms_jax.errors import require
from cdms_jax.settings import require_choice, require_positive

OPTIMIZERS = ("adam", "adamw")
SCHEDULES = ("constant", "cosine")
LOSSES = ("rmse", "mse", "huber", "gaussian")


@dataclass(frozen=True)
class Trainer:
    """The settings under `trainer`. Whatever the loss, each seed keeps its epoch of lowest validation RMSE.

    learning_rate: a number, or an Optax schedule of the step.
    patience: stop after so many epochs with no better validation error.
    optimizer: "adam", "adamw", an Optax transformation, or a function that makes one from the learning rate.
    weight_decay: of adamw, on the kernels.
    schedule: "constant", "cosine" (from the learning rate to zero over all epochs), or an Optax schedule.
    loss: "rmse", "mse", "huber", "gaussian" (which also learns each event's σ), or `loss(predicted, true)`,
        a scalar from two arrays (event, target) in mm.
    huber_mm: the error at which the Huber loss turns from a square into a line.
    tensorboard: also save the learning curves in the run folder's `tensorboard/`.
    """

    epochs: int = 500
    batch_size: int = 128
    learning_rate: float | Any = 1e-3
    patience: int | None = None
    optimizer: str | Any = "adam"
    weight_decay: float = 1e-2
    schedule: str | Any = "constant"
    loss: str | Any = "rmse"
    huber_mm: float = 1.0
    tensorboard: bool = False

    def __post_init__(self) -> None:
        require_positive(self, "trainer.", "epochs", "batch_size", "patience", "huber_mm")
        require_positive(self, "trainer.", "weight_decay", or_zero=True)
        for name, choices in (("optimizer", OPTIMIZERS), ("schedule", SCHEDULES), ("loss", LOSSES)):
            value = getattr(self, name)
            if not (callable(value) or (name == "optimizer" and self.has_whole_optimizer)):
                require_choice(str(value), f"trainer.{name}", choices)
        if not callable(self.learning_rate):
            is_number = isinstance(self.learning_rate, int | float)
            require(is_number, f"trainer.learning_rate must be a number or a schedule, not {self.learning_rate!r}.")
            require_positive(self, "trainer.", "learning_rate")
        self._refuse_idle_settings()

    @property
    def has_whole_optimizer(self) -> bool:
        """Whether the optimizer is an Optax transformation, which brings its own learning rate."""
        return all(callable(getattr(self.optimizer, part, None)) for part in ("init", "update"))

    def changed(self) -> list[str]:
        """The settings that are not at their defaults."""
        return [field.name for field in fields(self) if getattr(self, field.name) != field.default]

    def _refuse_idle_settings(self) -> None:
        has_own_rate = "with your own optimizer, which has its learning rate"
        idle = (
            ("weight_decay", self.optimizer != "adamw", "without trainer.optimizer=adamw"),
            ("huber_mm", self.loss != "huber", "without trainer.loss=huber"),
            ("learning_rate", self.has_whole_optimizer, has_own_rate),
            ("schedule", self.has_whole_optimizer, has_own_rate),
            ("learning_rate", callable(self.schedule), "with your own schedule, which gives the rate itself"),
            ("schedule", callable(self.learning_rate), "with a learning rate that is a schedule already"),
        )
        for name, is_idle, reason in idle:
            require(not (is_idle and name in self.changed()), f"trainer.{name} has no effect {reason}.")
