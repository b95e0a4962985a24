"""What a training can be asked for."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from cdms_jax.detector import RADIUS_MM
from cdms_jax.errors import CdmsError, listed, require
from cdms_jax.evaluation.splits import Split
from cdms_jax.models import DEFAULT, as_model, model_settings, takes_trainer
from cdms_jax.models.networks.settings import Trainer
from cdms_jax.settings import OWN, Made, build, described, plain, preset, require_positive

_MOST_SEEDS = 10_000
_WIDEST_CRYSTAL_MM = 500

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainSettings:
    """The settings of `train`. A group is a preset's name, a mapping with such a name under `name`, or an object.

    model: a preset such as "ridge", `{"name": "lasso", "alpha": 1e-3}`, a `Model`, a Flax linen module or a
        scikit-learn regressor.
    features: "reduced", "timing", "full", "amplitudes" or a list of columns. "auto" is timing, or else reduced;
        the default model adds the amplitudes, where the table has them.
    without_channels: channels whose columns and flags are left out, such as ["D"].
    target: "radius", or up to three of x, y and z. None is those of x, y and z that vary.
    split: "held_out", "leave_one_out", or a `Split`.
    seeds, first_seed: how many fits, each with its own validation events and starting weights.
    trainer: for networks only: a preset such as "adamw", or a `Trainer`.
    refit: keep a model fitted to all positions, as leave_one_out always does.
    align_clocks: take each run's clock slips out first, and have the model do so in prediction.
    lines_kev: the source's lines, which set the energy scale. None is those given to `select`, or else Am-241's.
    crystal_radius_mm: for the shares that a fiducial cut keeps and lets in, and for maps. No fit uses it.
    """

    model: Any = DEFAULT  # a Model, once built
    features: str | tuple[str, ...] = "auto"
    without_channels: tuple[str, ...] = ()
    target: tuple[str, ...] | None = None
    split: Split = field(default_factory=Split)
    seeds: int = 1
    first_seed: int = 0
    trainer: Trainer = field(default_factory=Trainer)
    refit: bool = False
    align_clocks: bool = True
    lines_kev: tuple[float, ...] | None = None
    crystal_radius_mm: float = RADIUS_MM
    # The user's objects that a config made, under their settings' names.
    made: Mapping[str, Made] = field(default_factory=dict, repr=False, compare=False)

    def __post_init__(self) -> None:
        require(1 <= self.seeds <= _MOST_SEEDS, f"seeds must be from 1 to {_MOST_SEEDS}, not {self.seeds}.")
        require_positive(self, "", "first_seed", or_zero=True)
        require(
            0 < self.crystal_radius_mm <= _WIDEST_CRYSTAL_MM,
            f"crystal_radius_mm must be above 0 and at most {_WIDEST_CRYSTAL_MM}, not {self.crystal_radius_mm:g}.",
        )
        require(
            self.lines_kev is None or min(self.lines_kev, default=0) > 0, "lines_kev must list energies above zero."
        )
        model: Any = as_model(self.model)
        trainer = build(Trainer, preset("trainer", self.trainer), "trainer.")
        if takes_trainer(model):
            trainer = model.trainer if trainer == Trainer() else trainer
            model = replace(model, trainer=trainer)
        elif changed := trainer.changed():
            kind = model_settings(model)["kind"]
            raise CdmsError(f"trainer.{changed[0]} has no effect on model={kind}. Only networks have a trainer.")
        if model.columns() and self.features != "auto":
            _log.warning("features has no effect on model=%s, which reads %s.", model.kind, listed(model.columns()))
            object.__setattr__(self, "features", "auto")
        object.__setattr__(self, "without_channels", tuple(name.strip().upper() for name in self.without_channels))
        object.__setattr__(self, "model", model)
        object.__setattr__(self, "trainer", trainer)
        object.__setattr__(self, "split", build(Split, preset("split", self.split), "split."))

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any], *, trainer_if_any: bool = False) -> TrainSettings:
        """With `trainer_if_any`, a model that is no network ignores the trainer's settings."""
        chosen = {"model": values.get("model"), **preset("trainer", values.get("trainer"))}
        made = {name: value for name, value in chosen.items() if isinstance(value, Made)}
        trainer = chosen | {name: one.value for name, one in made.items()}
        model = as_model(trainer.pop("model"))
        if trainer_if_any and not takes_trainer(model):
            trainer = {}
        groups = {"model": model, "split": preset("split", values.get("split")), "trainer": trainer}
        return replace(build(cls, {**values, **groups}), made=made)

    def to_mapping(self) -> dict[str, Any]:
        """In JSON's types. Of the user's own objects it has the names and arguments."""
        model = model_settings(self.model)
        recipes = {name: one.recipe for name, one in self.made.items()}
        if OWN in model and (recipe := recipes.get("model")):
            is_the_class = recipe[OWN] == model[OWN]  # or else a function that made it
            model = model | recipe if is_the_class else {"kind": recipe[OWN], **recipe}
        values = plain(self) | {"model": model}
        del values["trainer"]
        if takes_trainer(self.model):
            trainer = vars(self.trainer).items()
            values["trainer"] = {name: recipes.get(name) or described(value) for name, value in trainer}
        return values


def crystal_radius_in(stored: Mapping[str, Any]) -> float:
    """From a run's settings. Runs saved before 0.3.6 do not state it."""
    return float(stored.get("crystal_radius_mm", RADIUS_MM))
