"""A few events that a run of a user's own model keeps, with their predictions.

The model must repeat those before it predicts, so that other settings, or code that has changed since, cannot give
wrong positions from the trained weights.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from cdms_jax import runtime
from cdms_jax.errors import require
from cdms_jax.models import own_object
from cdms_jax.models.base import Fit, Model, Params
from cdms_jax.models.own.estimator import Regressor

_EVENTS = 32
_TOLERANCE_MM = 1e-2  # far above float32's rounding on another device


def probe_of(model: Model, params: Params, x: Float[np.ndarray, "event feature"]) -> dict[str, np.ndarray]:
    """Entries for the history, with its leading axis. Built-in models need none."""
    if own_object(model) is None or isinstance(model, Regressor):
        return {}
    events = x[np.linspace(0, len(x) - 1, _EVENTS).astype(int)]
    positions = _positions(model, params, events)
    first_half_twice = np.arange(_EVENTS) % (_EVENTS // 2)
    require(
        _agree(_positions(model, params, events[first_half_twice]), positions[first_half_twice]),
        f"{type(own_object(model)).__name__} places an event differently beside other events. "
        "In prediction it must not take a mean, or anything else, over the batch.",
    )
    return {"probe_features": events[None], "probe_positions": positions[None]}


def has_probe(fit: Fit) -> bool:
    return "probe_features" in fit.history


def repeats_probe(model: Model, fit: Fit) -> bool:
    positions = _positions(model, fit.params, fit.history["probe_features"][0])
    return _agree(positions, fit.history["probe_positions"][0])


def _agree(one: np.ndarray, other: np.ndarray) -> bool:
    return one.shape == other.shape and np.allclose(one, other, 0, _TOLERANCE_MM, equal_nan=True)


def _positions(model: Model, params: Params, x: np.ndarray) -> np.ndarray:
    """Not compiled as a whole, so that the code runs as it now is."""

    def predict() -> jax.Array:
        return model.predict(*jax.tree.map(jnp.asarray, (runtime.take(params, 0), x))).position

    return runtime.in_float64(predict)
