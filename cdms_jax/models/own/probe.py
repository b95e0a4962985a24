"""A few events that a run of a user's own model keeps, with their predictions.

The model must repeat those before it predicts, so that other settings, or code that has changed since, cannot give
wrong positions from the trained weights.
"""

import functools
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Array, Float

from cdms_jax import runtime
from cdms_jax.errors import require
from cdms_jax.models import own_object
from cdms_jax.models.applying import compiled
from cdms_jax.models.base import Fit, Model, Params
from cdms_jax.models.own.estimator import Regressor

_EVENTS = 32
_TOLERANCE_MM = 1e-2  # far above float32's rounding on another device


def probe_of(model: Model, params: Params, x: Float[np.ndarray, "event feature"]) -> dict[str, np.ndarray]:
    """Entries for the history, with its leading axis. Built-in models need none."""
    if own_object(model) is None or isinstance(model, Regressor):
        return {}
    events = x[np.linspace(0, len(x) - 1, _EVENTS).astype(int)]
    place = _placing(model, runtime.take(params, 0))
    positions = place(events)
    half = _EVENTS // 2
    require(
        _agree(place(np.tile(events[:half], (2, 1)))[:half], positions[:half]),
        f"{type(own_object(model)).__name__} places an event differently beside other events. "
        "In prediction it must not take a mean, or anything else, over the batch.",
    )
    return {"probe_features": events[None], "probe_positions": positions[None]}


def has_probe(fit: Fit) -> bool:
    return "probe_features" in fit.history


def repeats_probe(model: Model, fit: Fit) -> bool:
    positions = _placing(model, runtime.take(fit.params, 0))(fit.history["probe_features"][0])
    return _agree(positions, fit.history["probe_positions"][0])


def program_of(model: Model, fit: Fit) -> str | None:
    """What the model's code now computes, as text, which takes far less time than the probe. None outside JAX."""
    if not model.is_traceable:
        return None
    with jax.enable_x64(True):
        return str(jax.make_jaxpr(_afresh(model))(runtime.take(fit.params, 0), fit.history["probe_features"][0]))


def _agree(one: np.ndarray, other: np.ndarray) -> bool:
    return one.shape == other.shape and np.allclose(one, other, 0, _TOLERANCE_MM, equal_nan=True)


def _placing(model: Model, params: Params) -> Callable[[np.ndarray], np.ndarray]:
    kernel = compiled(model, _afresh(model), sharded=False)
    return functools.partial(runtime.in_float64, kernel, params)


def _afresh(model: Model) -> Callable[[Params, Array], Array]:
    """A new function, so that JAX traces the code as it now is."""
    return lambda params, x: model.predict(params, x).position
