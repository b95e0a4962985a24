"""What every model provides."""

import abc
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

from cdms_jax.models.data import TrainingData
from cdms_jax.models.exhibits import Exhibit

Params = dict[str, Any]


@dataclass(frozen=True)
class Fit:
    """Nested dicts of NumPy arrays, each with a leading split axis."""

    params: Params  # all that `predict` needs, scaling included
    history: dict[str, np.ndarray] = field(default_factory=dict)


class Estimate(NamedTuple):
    position: Float[Array, "event target"]
    # The model's own idea of each event's error, up to a factor that left-out positions set.
    spread: Float[Array, "event target"] | None = None
    energy: Float[Array, " event"] | None = None  # in keV
    energy_spread: Float[Array, " event"] | None = None  # its standard error
    misfit: Float[Array, " event"] | None = None  # the event's χ² against the model, over its degrees of freedom
    noise_spread: Float[Array, "event target"] | None = None  # the part of `spread` that is known, and needs no factor

    def scaled(self, factor: Any) -> Estimate:
        """With σ for its spread, in NumPy or in JAX."""
        spread: Any = self.spread
        if self.noise_spread is None:
            return self._replace(spread=spread * factor)
        return self._replace(spread=((spread * factor) ** 2 + self.noise_spread**2 * (1 - factor**2)) ** 0.5)


class GainEvidence(NamedTuple):
    """The usual event's log likelihood, to second order in the logarithms of the channels' gains."""

    columns: Int[np.ndarray, "channel template"]  # the features that each gain multiplies
    score: Float[np.ndarray, " channel"]
    information: Float[np.ndarray, "channel channel"]
    variance: float  # of the score if no gain has changed, over the information. The events' noise averages out


class Model(abc.ABC):
    """Subclasses are frozen dataclasses whose fields are the model's settings."""

    kind: ClassVar[str]
    uses_seed: ClassVar[bool] = True  # if not, one fit serves every seed
    is_traceable: ClassVar[bool] = True  # if not, `predict` gets arrays with values, and may leave JAX
    reads_waveforms: ClassVar[bool] = False  # if so, `features=auto` adds the multi-template amplitudes

    def columns(self) -> tuple[str, ...] | None:
        """The inputs, for a model that names its own and ignores `features`."""
        return None

    def optional(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """The features that may be NaN. Where an event has too few left, `predict` gives NaN."""
        return ()

    def variants(self, params: Params, x: Float[np.ndarray, "event feature"]) -> Iterator[tuple[np.ndarray, Params]]:
        """Rows that need other parameters than these, as for a dead channel, with theirs. All have a seed axis."""
        return iter(())

    def gain_evidence(
        self, params: Params, x: Float[np.ndarray, "event feature"], position: Float[np.ndarray, "event target"]
    ) -> GainEvidence | None:
        """From events at about these positions, if the model can tell gains. `params` has a seed axis."""
        return None

    def for_prediction(self) -> Model:
        """This model without the settings that only fitting uses, so that a sweep over them compiles once."""
        return self

    def describe(self, fit: Fit, names: tuple[str, ...], targets: tuple[str, ...]) -> list[Exhibit]:
        """What the report shows of the fitted seeds."""
        return []

    @abc.abstractmethod
    def fit(self, data: TrainingData) -> Fit:
        """Fit every split."""

    @abc.abstractmethod
    def predict(self, params: Params, x: Float[Array, "event feature"]) -> Estimate:
        """Apply one split's parameters to unscaled float64 features. Must be traceable by JAX."""
