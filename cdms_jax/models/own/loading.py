"""A run of a user's own model stores its name and parameters, and never its code.

It also keeps a few events with their predictions. Whatever is named on loading must repeat those, so that
other settings, or code that has changed since, cannot give wrong positions from the stored weights.
"""

import functools
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from jaxtyping import Float

from cdms_jax import runtime
from cdms_jax.errors import CdmsError, require
from cdms_jax.models import own_object
from cdms_jax.models.applying import compiled
from cdms_jax.models.base import Fit, Model, Params
from cdms_jax.models.own.adopting import adopted
from cdms_jax.models.own.estimator import Regressor
from cdms_jax.settings import OWN, flattened

_PROBE_EVENTS = 32
_PROBE_TOLERANCE_MM = 1e-2  # far above float32's rounding on another device


@dataclass(frozen=True, eq=False)
class Unnamed(Model):
    """Stands in for a user's model until they name it again."""

    own: dict[str, Any]  # as stored

    def fit(self, *_: Any, **__: Any) -> NoReturn:
        name = self.own[OWN]
        raise CdmsError(
            f"This is your own model {name}, and a run holds no code. Name it again, with model={name}(...) in Python "
            f"or model._target_=your_package.{name}. (Of a scikit-learn regressor, only the evaluation is saved.)"
        )

    predict = fit


def probe_of(model: Model, params: Params, x: Float[np.ndarray, "event feature"]) -> dict[str, np.ndarray]:
    """Entries for the history, with its leading axis. Built-in models need none."""
    if own_object(model) is None or isinstance(model, Regressor):
        return {}
    events = x[np.linspace(0, len(x) - 1, _PROBE_EVENTS).astype(int)]
    return {"probe_features": events[None], "probe_positions": _positions(model, params, events)[None]}


def named_again(stand_in: Model, own: Any, fit: Fit, stored: Mapping[str, Any]) -> Model:
    """`own` is the model, or its class or factory, which is then called with the `stored` settings."""
    if not isinstance(stand_in, Unnamed):
        raise CdmsError(f"holds the built-in model {stand_in.kind}, and needs none to be named.")
    name = stand_in.own[OWN]
    require("probe_features" in fit.history, f"holds the evaluation of {name}, and not its fit. Train it again.")
    is_factory = inspect.isclass(own) or inspect.isfunction(own) or isinstance(own, functools.partial)
    settings = ", ".join(f"{key}={value}" for key, value in _arguments(stored).items())
    wrong = f"was trained with {name}({settings}), and the model named"
    try:
        model = adopted(_called(own, stored) if is_factory else own)
        positions = _positions(model, fit.params, fit.history["probe_features"][0])
    except Exception as error:  # from the user's code, or from Flax on weights of another shape
        cause = str(error).strip().partition("\n")[0]
        raise CdmsError(f"{wrong} cannot use its weights ({type(error).__name__}: {cause})") from error
    expected = fit.history["probe_positions"][0]
    require(
        positions.shape == expected.shape and np.allclose(positions, expected, 0, _PROBE_TOLERANCE_MM, equal_nan=True),
        f"{wrong} gives other positions from its weights. Its settings or its code have changed.",
    )
    return model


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


def _positions(model: Model, params: Params, x: np.ndarray) -> np.ndarray:
    return runtime.in_float64(compiled(model, model.predict, sharded=False), runtime.take(params, 0), x).position
