"""New events against the training data: one by one, and as a whole."""

import functools
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from cdms_jax import runtime
from cdms_jax.flags import Flag
from cdms_jax.inference import likeness, sizes, verdict
from cdms_jax.inference.predictor import Predictor
from cdms_jax.inference.surface import residuals
from cdms_jax.models.base import Estimate
from cdms_jax.table import derived
from cdms_jax.table.marks import Marks

# Format 1 kept only a distance whose limit is 1. The training events' median was about this share of it.
_USUAL_NOVELTY = 0.1
_LEAST_MISFIT_LIMIT = 2 * verdict.MOST_MISFIT  # so that a run whose offsets pass keeps its events


@dataclass(frozen=True, eq=False)
class Checks:
    predictor: Predictor

    def mark(self, x: Float[np.ndarray, "event feature"], estimate: Estimate, marks: Marks) -> None:
        """Flag the events, among those without a flag, that are unlike the training data."""
        known = self.predictor.likeness
        usable = marks.clean
        strong = likeness.is_strong(known, estimate)
        unlike = strong & (likeness.novelty_of(known.novelty, x) > 1)
        if known.sizes is not None:
            unlike |= sizes.are_beyond(known.sizes, x, self.predictor.names)
        if known.surface and known.surface_scale:
            distances = (residuals(known.surface, self._quantities(x)) ** 2).sum(axis=1)
            unlike |= strong & (distances > known.surface_scale.limit)
        if known.misfit_scale:
            unlike |= np.asarray(estimate.misfit) > max(known.misfit_scale.limit, _LEAST_MISFIT_LIMIT)
        marks.add(usable & unlike, Flag.UNLIKE_TRAINING)
        if known.region:
            marks.add(usable & known.region.is_far_outside(np.asarray(estimate.position)), Flag.OUTSIDE_SCAN)

    def fault(self, x: Float[np.ndarray, "event feature"], estimate: Estimate, noise_level: float) -> str | None:
        """Why a sample of an input's usable events does not fit, or None if it does."""
        known = self.predictor.likeness
        values = self._quantities(x) if known.surface else x
        judged = likeness.is_strong(known, estimate) & _are_finite(values)
        judge = self._judge()
        fault = verdict.fault_in_features(judge, values[judged]) if judge else None
        if fault or not known.misfit_scale:
            return fault
        others = runtime.take(estimate, ~judged if judge else slice(None))
        return verdict.fault_in_misfits(others, known.misfit_scale, noise_level)

    def _judge(self) -> verdict.Judge | None:
        predictor = self.predictor
        novelty, surface, scale, region, *_ = predictor.likeness
        if surface and scale:
            scaled = np.sqrt(scale.usual)
            return verdict.Judge(
                self._names, predictor.reference, lambda some: residuals(surface, some) / scaled, len(predictor.targets)
            )
        if region:
            return None
        whitening = novelty.whitening / np.sqrt(_USUAL_NOVELTY)
        return verdict.Judge(
            predictor.names, predictor.reference, lambda some: (some - novelty.mean) @ whitening, len(predictor.targets)
        )

    @functools.cached_property
    def _names(self) -> tuple[str, ...]:
        any_energy = self.predictor.likeness.weakest_kev is not None
        return likeness.surface_names(
            likeness.watched(self.predictor.names, any_energy=any_energy), self.predictor.reference
        )

    def _quantities(self, x: Float[np.ndarray, "event feature"]) -> Float[np.ndarray, "event quantity"]:
        table = pd.DataFrame(x, columns=self.predictor.names, copy=False)
        return derived.matrix(table, self._names, self.predictor.reference)


def _are_finite(values: Float[np.ndarray, "event quantity"]) -> Bool[np.ndarray, " event"]:
    return np.isfinite(values).all(axis=1)
