"""Any scikit-learn regressor as a `Model`. It runs on the host, and is never pickled."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cdms_jax import progress, runtime
from cdms_jax.models.base import Estimate, Fit, Model, Params
from cdms_jax.models.data import TrainingData
from cdms_jax.models.exhibits import Bars, Exhibit

_MOST_OTHERS_KEPT = 32


class _Fitted(NamedTuple):
    """One split's copies of the estimator, one for each target."""

    estimators: list[Any]
    mean: np.ndarray
    scale: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        inputs = np.nan_to_num((x - self.mean) / self.scale, posinf=0, neginf=0)  # such events are flagged
        return np.column_stack([np.ravel(estimator.predict(inputs)) for estimator in self.estimators])


class _Remembered(NamedTuple):
    """A fit's answers for the table's own events, which take far less room than a forest does."""

    rows: dict[bytes, int]
    positions: np.ndarray
    refit: Callable[[], _Fitted]  # for any other event

    def __call__(self, x: np.ndarray) -> np.ndarray:
        rows = [self.rows.get(event.tobytes(), -1) for event in x]
        return self.positions[rows] if min(rows) >= 0 else self.refit()(x)


@dataclass(frozen=True, eq=False)
class Regressor(Model):
    """Fitted to standardised features. An estimator's `random_state`, where unset, is the split's seed."""

    is_traceable = False
    own: Any
    fits: list[_Fitted | _Remembered] = field(default_factory=list, repr=False)  # which the parameters point into

    def fit(self, data: TrainingData) -> Fit:
        hidden = data.hidden.sum(axis=1)
        # A run keeps the fits that saw the most positions, and tries the next ones on altered events.
        is_kept = hidden == hidden.min()
        is_kept[np.lexsort((hidden, data.seeds != data.seeds[0]))[:_MOST_OTHERS_KEPT]] = True
        rows = {event.tobytes(): row for row, event in enumerate(data.x.astype(float))}
        mean = np.asarray(data.moments.mean)
        scale = np.asarray(data.moments.scale)

        def fitted_to(split: int) -> _Fitted:
            events = data.train_events(split)
            inputs = (data.x[events] - mean[split]) / scale[split]
            estimators = [self._fitted(inputs, y, int(data.seeds[split])) for y in data.y[events].T]
            return _Fitted(estimators, mean[split], scale[split])

        refit = functools.lru_cache(runtime.cores())(fitted_to)

        def fit_split(split: int) -> tuple[_Fitted | _Remembered, np.ndarray | None]:
            fitted = fitted_to(split)
            kept = fitted if is_kept[split] else _Remembered(rows, fitted(data.x), functools.partial(refit, split))
            advance(1)
            return kept, getattr(fitted.estimators[0], "feature_importances_", None)

        with progress.task("Fitting", len(hidden)) as advance:
            fits, importances = zip(*runtime.in_threads(fit_split, range(len(hidden))), strict=True)
        numbers = len(self.fits) + np.arange(len(fits))
        self.fits.extend(fits)
        has_importances = np.shape(importances[0]) == (len(data.names),)
        history = {"importances": np.array(importances)} if has_importances else {}
        return Fit({"fit": numbers}, history)

    def predict(self, params: Params, x: Float[Array, "event feature"]) -> Estimate:
        return Estimate(jnp.asarray(self.fits[int(params["fit"])](np.asarray(x, float)), x.dtype))

    def describe(self, fit: Fit, names: tuple[str, ...], targets: tuple[str, ...]) -> list[Exhibit]:
        exhibits: list[Exhibit] = ["The estimator is not saved: this run's folder holds its evaluation only."]
        if "importances" in fit.history:
            caption = f"The estimator's feature importances for {targets[0]}: the seeds' median, and their central 68%."
            exhibits.append(Bars("importances", caption, names, fit.history["importances"], "importance"))
        return exhibits

    def _fitted(self, x: np.ndarray, y: np.ndarray, seed: int) -> Any:
        from sklearn.base import clone

        estimator = clone(self.own, safe=False)
        settings = estimator.get_params() if hasattr(estimator, "get_params") else {}
        if unset := [name for name, value in settings.items() if name.endswith("random_state") and value is None]:
            estimator.set_params(**dict.fromkeys(unset, seed))
        estimator.fit(x, y)
        return estimator
