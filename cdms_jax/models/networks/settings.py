"""How networks are trained."""

from dataclasses import dataclass, fields

from cdms_jax.settings import require_positive


@dataclass(frozen=True)
class Trainer:
    epochs: int = 500
    batch_size: int = 128
    learning_rate: float = 1e-3
    patience: int | None = None  # stop after so many epochs with no better validation error

    def __post_init__(self) -> None:
        require_positive(self, "trainer.", *vars(self))

    def changed(self) -> list[str]:
        """The settings that are not at their defaults."""
        return [field.name for field in fields(self) if getattr(self, field.name) != field.default]
