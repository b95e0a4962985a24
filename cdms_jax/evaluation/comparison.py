"""Whether one run is better than another, from their errors at the same positions."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cdms_jax.evaluation.intervals import LEVEL, Interval, PositionErrors, difference_interval

BASELINE = "baseline"
TIED = "cannot be told apart"
UNPAIRED = "not comparable"
_ROUNDING_MM = 1e-6  # the same fit, computed another way, can be worse by this at every position


class Difference(NamedTuple):
    interval: Interval  # the run's RMSE less the baseline's, in mm
    verdict: str


def differences(runs: Mapping[str, dict[str, Any]], baseline: str, part: str) -> dict[str, Difference]:
    """`runs` holds metrics. The intervals hold all at once, or the luckiest of many runs would seem to beat some."""
    targets = set(runs[baseline]["targets"])
    errors = {name: PositionErrors.of(one, part) for name, one in runs.items() if set(one["targets"]) == targets}
    level = 1 - (1 - LEVEL) / max(len(runs) - 1, 1)

    def from_baseline(name: str) -> Difference:
        if name == baseline:
            return Difference(Interval(np.nan), BASELINE)
        return _difference(errors.get(name), errors[baseline], level)

    return {name: from_baseline(name) for name in runs}


def _difference(errors: PositionErrors | None, baseline: PositionErrors | None, level: float) -> Difference:
    if not (errors and baseline and errors.pairs_with(baseline)):
        return Difference(Interval(np.nan), UNPAIRED)
    interval = difference_interval(errors, baseline, level)
    if abs(interval.value) < _ROUNDING_MM:
        return Difference(Interval(0.0), TIED)
    return Difference(interval, "worse" if interval.low > 0 else "better" if interval.high < 0 else TIED)
