"""What the training data looked like, and how far single events are from that."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from cdms_jax import features
from cdms_jax.evaluation.dataset import Dataset
from cdms_jax.inference.region import Region, region_round
from cdms_jax.inference.sizes import limits_of
from cdms_jax.inference.surface import Surface, fit_surface, residuals
from cdms_jax.models.base import Estimate
from cdms_jax.table import derived

_MOST_EVENTS = 20_000
_NEARLY_ALL = 0.995
# In squared distance, beyond nearly all training events. Real runs differ most in the fine shape of their pulses,
# which the surface does not see, so the limit for all features together only catches wild values.
_SURFACE_MARGIN = 3.0
_NOVELTY_MARGIN = 30.0
_MISFIT_MARGIN = 3.0
_WEAKEST = 0.6  # of the training events' energy. Weaker pulses have noisier times, and only the model can judge them


class Novelty(NamedTuple):
    """Mahalanobis distance from the training events, scaled so that 1 is the limit."""

    mean: Any
    whitening: Any  # with zeros for the features that it leaves to the model


class Scale(NamedTuple):
    """Of a squared distance."""

    usual: Any  # the training events' median
    limit: Any  # for a single event


class Likeness(NamedTuple):
    """Runs of format 1 have the first part alone."""

    novelty: Novelty
    surface: Surface | None = None
    surface_scale: Scale | None = None
    region: Region | None = None
    misfit_scale: Scale | None = None  # of the model's own χ², where it has one
    weakest_kev: Any = None
    sizes: Any = None  # the least and the most summed height, for a model that takes heights as plain columns


def watched(names: tuple[str, ...], *, any_energy: bool) -> tuple[str, ...]:
    """The features that should be like the training events'. Amplitudes need not, if the model serves any energy."""
    return tuple(name for name in names if not (any_energy and features.uses_calibration([name])))


def surface_names(names: tuple[str, ...], reference: str | None) -> tuple[str, ...]:
    """The reduced features if these give them, as they follow position and little noise; or else all."""
    reduced = (
        features.feature_names("reduced", channels, reference) if (channels := features.channels_of(names)) else ()
    )
    found = derived.available(pd.DataFrame(columns=list(names), dtype=float), reduced, reference)
    return reduced if reduced and len(found) == len(reduced) else names


def fit_likeness(dataset: Dataset, events: np.ndarray, estimate: Estimate) -> Likeness:
    """From these events of the dataset, and the model's estimate of every event."""
    names = watched(dataset.names, any_energy=estimate.energy is not None)
    columns = np.isin(dataset.names, names)
    events = events[:: 1 + len(events) // _MOST_EVENTS]
    misfit = None if estimate.misfit is None else _scale(np.asarray(estimate.misfit)[events], _MISFIT_MARGIN)
    weakest = None if estimate.energy is None else _WEAKEST * np.nanquantile(np.asarray(estimate.energy)[events], 0.1)
    events = events[np.isfinite(dataset.x[events][:, columns]).all(axis=1)]
    x = dataset.x[events].astype(float)
    sizes = limits_of(x, dataset.names) if misfit is None and weakest is None else None
    likeness = Likeness(_novelty(x, columns), None, None, region_round(dataset.positions), misfit, weakest, sizes)
    if not names or len(np.unique(dataset.runs[events])) < 2:
        return likeness
    quantities = surface_names(names, dataset.reference)
    values = derived.matrix(pd.DataFrame(x, columns=dataset.names), quantities, dataset.reference)
    channels = np.array([(features.parse(name) or (name,))[0] for name in quantities])
    surface = fit_surface(values, dataset.y[events], dataset.runs[events], channels[:, None] == channels)
    distances = (residuals(surface, values) ** 2).sum(axis=1)
    return likeness._replace(surface=surface, surface_scale=_scale(distances, _SURFACE_MARGIN))


def is_strong(likeness: Likeness, estimate: Estimate) -> Bool[np.ndarray, " event"]:
    """Whether a pulse's times should be as precise as the training events'."""
    if likeness.weakest_kev is None:
        return np.ones(len(estimate.position), bool)
    return ~(np.asarray(estimate.energy) < likeness.weakest_kev)  # a table of times alone gives no energy


def novelty_of(novelty: Novelty, x: Float[np.ndarray, "event feature"]) -> Float[np.ndarray, " event"]:
    """NaN where a feature is missing."""
    used = novelty.whitening.any(axis=1)
    with np.errstate(over="ignore", invalid="ignore"):
        offsets = np.subtract(x if used.all() else x[:, used], novelty.mean[used]).astype(np.float32)
        whitened = offsets @ novelty.whitening[used].astype(np.float32)
        return np.einsum("ea,ea->e", whitened, whitened)


def _scale(distances: np.ndarray, margin: float) -> Scale:
    usual, high = np.nanquantile(distances.astype(float), (0.5, _NEARLY_ALL)) + 1e-12
    return Scale(np.asarray(usual), np.asarray(margin * high))


def _novelty(x: Float[np.ndarray, "event feature"], columns: Bool[np.ndarray, " feature"]) -> Novelty:
    x = np.where(columns, x, 0.0) if len(x) else np.zeros((1, len(columns)))
    mean = x.mean(axis=0)
    scale = np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), np.inf)
    standard = (x - mean) / scale
    variances, axes = np.linalg.eigh(standard.T @ standard / len(x))
    # With few events for the features, new events fall far along axes that only seem narrow.
    whitening = axes / np.sqrt(np.maximum(variances, 0) + 1e-4 + (columns.sum() / len(x)) ** 2)
    limit = _scale(((standard @ whitening) ** 2).sum(axis=1), _NOVELTY_MARGIN).limit
    return Novelty(mean, whitening / scale[:, None] / np.sqrt(limit))
