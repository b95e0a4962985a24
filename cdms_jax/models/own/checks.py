"""What a user's `Model` returns, checked once, as a wrong shape could otherwise broadcast into wrong errors."""

import jax
import numpy as np

from cdms_jax import runtime
from cdms_jax.errors import require
from cdms_jax.models import own_object
from cdms_jax.models.applying import compiled
from cdms_jax.models.base import Estimate, Fit, Model
from cdms_jax.models.data import TrainingData

_TRIAL_EVENTS = 7  # unlike any number of targets, so that a transposed answer shows


def checked_fit(model: Model, data: TrainingData) -> Fit:
    fit = model.fit(data)
    if own_object(model) is not model:
        return fit
    name = type(model).__name__
    require(isinstance(fit, Fit) and isinstance(fit.params, dict), f"{name}.fit must return Fit(a dict of arrays).")
    params, history = jax.tree.map(np.asarray, (fit.params, fit.history))  # a checkpoint then opens on any device
    for path, leaf in (pair for part in (params, history) for pair in jax.tree.leaves_with_path(part)):
        require(
            leaf.shape[:1] == data.seeds.shape and leaf.dtype.kind in "biuf",
            f"{name}.fit must give numbers with a first axis over the {len(data.seeds)} splits, "
            f"but {jax.tree_util.keystr(path)} is {leaf.dtype} of shape {leaf.shape}.",
        )
    _check_estimate(model, runtime.take(params, 0), data)
    return Fit(params, history)


def _check_estimate(model: Model, params: dict, data: TrainingData) -> None:
    name = type(model).__name__
    events = np.resize(np.arange(len(data.x)), _TRIAL_EVENTS)
    estimate = runtime.in_float64(compiled(model, model.predict, sharded=False), params, data.x[events])
    require(isinstance(estimate, Estimate), f"{name}.predict must return an Estimate.")
    for part in (estimate.position, estimate.spread):
        require(
            part is None or np.shape(part) == data.y[events].shape,
            f"{name}.predict must give arrays (event, target), here {data.y[events].shape}, and not {np.shape(part)}.",
        )
