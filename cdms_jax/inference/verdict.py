"""Whether an input, as a whole, is like the training data.

One event can seldom show that two channels are exchanged, or that it lies off the line that was scanned. Many can.
All limits are multiples of the training events' median squared distance. docs/prediction.md sets them beside the worst
sound real inputs.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from cdms_jax import features
from cdms_jax.features import CROSSINGS, TIME_ZERO
from cdms_jax.inference.likeness import Scale
from cdms_jax.models.base import Estimate

FEWEST_EVENTS = 5
_MOST_DISTANCE = 9.0
_MOST_SCATTER = 4.0  # round the events' common offset
MOST_MISFIT = 4.0
_MOST_MISFIT_OF_NOISE = 1.15
# An exchange of two channels shows wrong wiring if it leaves less than these shares.
_DISTANCE_LEFT = 0.55
_SCATTER_LEFT = 0.85  # less the statistical error
_ALIKE = 1.3  # exchanges within this factor of the best are named with it
_EVENTS_TO_EXCHANGE = 100
_TINY = 1e-12  # for events that are all alike

Residuals = Callable[[Float[np.ndarray, "event quantity"]], Float[np.ndarray, "event axis"]]


class Judge(NamedTuple):
    names: tuple[str, ...]
    reference: str | None
    residuals: Residuals  # scaled so that the training events' median squared length is 1
    coordinates: int  # that the model predicts


def fault_in_features(judge: Judge, values: Float[np.ndarray, "event quantity"]) -> str | None:
    """What is wrong with a sample of an input's events, or None."""
    if len(values) < FEWEST_EVENTS:
        return None
    residuals = judge.residuals(values)
    distance = _typical(residuals)
    scatter = _typical(residuals - np.median(residuals, axis=0))
    if pairs := _exchanges(judge, values[:_EVENTS_TO_EXCHANGE]):
        named = ", or else ".join(f"{one} and {other}" for one, other in pairs)
        return (
            f"it would if channels {named} were exchanged. "
            "Check the wiring (detector.channels and detector.inputs), or the table's header"
        )
    if scatter > _MOST_SCATTER:
        where = "off the line that was scanned" if judge.coordinates == 1 else "where the scan did not go"
        return (
            f"its events scatter {np.sqrt(scatter):.1f} times as widely. They may lie {where}, be weaker or noisier, "
            "or have several channels misnamed"
        )
    if distance > _MOST_DISTANCE:
        return (
            f"its events lie {np.sqrt(distance):.1f} times as far off, all in the same way. The filter, "
            "the sample rate, the wiring or the detector's working point may differ, "
            "or the source lie where the scan did not go"
        )
    return None


def fault_in_misfits(estimate: Estimate, scale: Scale, noise_level: float) -> str | None:
    """By the model's own χ². The more an event's error is noise, the less a run's offsets can add to that.

    `noise_level` is the run's noise power over the calibration's.
    """
    misfit = np.asarray(estimate.misfit)
    noise = np.zeros(1) if estimate.noise_spread is None else np.asarray(estimate.noise_spread)
    offset_share = 1 - (noise**2 / np.asarray(estimate.spread) ** 2).mean(axis=1)
    of_noise = _MOST_MISFIT_OF_NOISE * max(noise_level, 1)
    of_offsets = MOST_MISFIT * max(float(scale.usual), 1)
    excess = misfit / (of_noise + max(of_offsets - of_noise, 0) * offset_share**2)
    judged = np.isfinite(excess)
    if judged.sum() < FEWEST_EVENTS or _low_median(excess[judged]) <= 1:
        return None
    return (
        f"its pulses fit the model with a median χ² of {np.median(misfit[judged]):.1f} for each degree of freedom. "
        "The events may lie where the scan did not go, channels be misnamed, or gains or the working point differ"
    )


def _typical(residuals: np.ndarray) -> float:
    return _low_median((residuals**2).sum(axis=1))


def _low_median(values: np.ndarray) -> float:
    """Lower for fewer events, so that a little background among them seldom decides."""
    return float(np.quantile(values, 0.5 - 0.8 / np.sqrt(len(values))))


def _exchanges(judge: Judge, values: np.ndarray) -> list[tuple[str, str]]:
    """The pairs of channels whose exchange makes the events fit. On a symmetric detector, a mirror image does too."""
    trials = dict(_exchanged(judge, values))
    if not trials:
        return []
    residuals = judge.residuals(np.concatenate([values, *trials.values()]))
    before, *after = np.split(residuals, 1 + len(trials))
    distances = np.array([_typical(one) for one in after])
    scatters = np.array([_mean_scatter(one) for one in after])
    left = np.minimum(
        distances / (_DISTANCE_LEFT * _typical(before) + _TINY),
        scatters / ((_SCATTER_LEFT - 1 / np.sqrt(len(values))) * _mean_scatter(before)),
    )
    named = (left < min(1, _ALIKE * left.min())) & (distances < _MOST_DISTANCE / 2)
    return [list(trials)[index] for index in left.argsort() if named[index]]


def _mean_scatter(residuals: np.ndarray) -> float:
    """The geometric mean round the common offset. Unlike a median, it shows a fault that moves only some events."""
    return float(np.exp(np.log(((residuals - np.median(residuals, axis=0)) ** 2).sum(axis=1) + _TINY).mean()))


def _exchanged(judge: Judge, values: np.ndarray) -> Iterator[tuple[tuple[str, str], np.ndarray]]:
    parsed = [features.parse(name) or ("", name) for name in judge.names]
    known = dict(zip(parsed, values.T, strict=True))
    zeros = {(judge.reference or "", quantity): np.zeros(len(values)) for quantity in (TIME_ZERO, "start")}
    starts = {channel: one for (channel, quantity), one in (zeros | known).items() if quantity in (TIME_ZERO, "start")}
    known = zeros | known
    for one, other in itertools.combinations(features.channels_of(judge.names), 2):
        partner = {one: other, other: one}
        sources = [(partner.get(channel, channel), quantity) for channel, quantity in parsed]
        zero = starts.get(partner.get(judge.reference or "", judge.reference or ""))
        if zero is not None and all(source in known for source in sources):
            columns = [known[source] - zero * (source[1] in (*CROSSINGS, "start")) for source in sources]
            yield (one, other), np.stack(columns, axis=1)
