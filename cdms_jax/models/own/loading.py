"""A run of a user's own model stores its name and parameters, and never its code."""

import functools
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from cdms_jax.errors import CdmsError, require
from cdms_jax.models.base import Fit, Model
from cdms_jax.models.own.adopting import adopted
from cdms_jax.models.own.probe import has_probe, program_of, repeats_probe
from cdms_jax.settings import OWN, flattened


@dataclass(frozen=True, eq=False)
class Unnamed(Model):
    """Stands in for a user's model until they name it again."""

    own: dict[str, Any]  # as stored

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        name = self.own[OWN]
        raise CdmsError(
            f"This is your own model {name}, and a run holds no code. Name it again, with model={name}(...) in Python "
            f"or model._target_=your_package.{name}."
        )

    fit = predict = refuse


def require_usable(model: Model, fit: Fit, passed: set[str | None]) -> None:
    """Before a prediction: the model must have been named, and its code must be that of its training.

    `passed` collects the programs that have repeated this fit's probe.
    """
    if isinstance(model, Unnamed):
        _require_a_saved_fit(model, fit)
        model.refuse()
    if not has_probe(fit):
        return
    program = program_of(model, fit)
    require(
        (program is not None and program in passed) or repeats_probe(model, fit),
        "The model's code has been edited since its training, and gives other positions. Train it again.",
    )
    passed.add(program)


def named_again(stand_in: Model, own: Any, fit: Fit, stored: Mapping[str, Any]) -> Model:
    """`own` is the model, or its class or factory, which is then called with the `stored` settings."""
    if not isinstance(stand_in, Unnamed):
        raise CdmsError(f"holds the built-in model {stand_in.kind}, and needs none to be named.")
    name = stand_in.own[OWN]
    _require_a_saved_fit(stand_in, fit)
    is_factory = inspect.isclass(own) or inspect.isfunction(own) or isinstance(own, functools.partial)
    settings = ", ".join(f"{key}={value}" for key, value in _arguments(stored).items())
    wrong = f"was trained with {name}({settings}), and the model named"
    try:
        model = adopted(_called(own, stored) if is_factory else own)
        is_the_same = repeats_probe(model, fit)
    except Exception as error:  # from the user's code, or from Flax on weights of another shape
        cause = str(error).strip().partition("\n")[0]
        raise CdmsError(f"{wrong} cannot use its weights ({type(error).__name__}: {cause})") from error
    require(is_the_same, f"{wrong} gives other positions from its weights. Its settings or its code have changed.")
    return model


def _require_a_saved_fit(stand_in: Unnamed, fit: Fit) -> None:
    require(
        has_probe(fit),
        f"Of {stand_in.own[OWN]}, as of any scikit-learn regressor, only the evaluation is saved. "
        "Train and predict in one Python program: cdms.train(...).predict(...).",
    )


def _arguments(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are plain values. Functions and other objects were stored by name only."""
    return {
        key: value
        for key, value in stored.items()
        if key != OWN and (key, value) != ("kind", stored.get(OWN))
        if not any(name.endswith(f".{OWN}") for name in flattened({key: value}))
    }


def _called(factory: Any, stored: Mapping[str, Any]) -> Any:
    accepted = inspect.signature(factory).parameters.keys() - getattr(factory, "keywords", {}).keys()
    return factory(**{key: value for key, value in _arguments(stored).items() if key in accepted})
