"""What a training can be asked for."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from cdms_jax.errors import require
from cdms_jax.evaluation.splits import Split
from cdms_jax.models import DEFAULT, build_model, model_settings
from cdms_jax.models.networks.settings import Trainer
from cdms_jax.settings import build, plain, preset, require_positive

_MOST_SEEDS = 10_000


@dataclass(frozen=True)
class TrainSettings:
    model: Any = DEFAULT  # a Model, once built
    features: str | tuple[str, ...] = "auto"  # a set's name or a list of columns; auto is timing, or else reduced
    target: tuple[str, ...] | None = None  # None: those of x, y and z that vary
    split: Split = field(default_factory=Split)
    seeds: int = 1
    first_seed: int = 0
    trainer: Trainer = field(default_factory=Trainer)
    refit: bool = False  # keep a model fitted to all positions, as leave_one_out always does

    def __post_init__(self) -> None:
        require(1 <= self.seeds <= _MOST_SEEDS, f"seeds must be from 1 to {_MOST_SEEDS}, not {self.seeds}.")
        require_positive(self, "", "first_seed", or_zero=True)

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> "TrainSettings":
        """`model` and `split` may each be a preset's name, or a mapping with that name under `name`."""
        model = build_model(preset("model", values.get("model") or DEFAULT))
        settings = build(cls, {**values, "model": model, "split": preset("split", values.get("split"))})
        if not hasattr(model, "trainer"):
            return settings
        return replace(settings, model=replace(settings.model, trainer=settings.trainer))

    def to_mapping(self) -> dict[str, Any]:
        return plain(self) | {"model": model_settings(self.model)}
