"""The paper's four cuts. Each run's limits come from its own events."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from cdms_jax.features import column, feature_names
from cdms_jax.table import derived
from cdms_jax.table.marks import Marks

CUTS = ("integral", "timing", "share", "energy")
_FEWEST_EVENTS = 10
_QUANTILES = (0.1587, 0.5, 0.8413)  # the median, and one σ to each side
_ROUNDING = 1e-6  # as a share of a value: no σ is smaller


class Quantities(NamedTuple):
    """What the cuts look at, under their names. None where the table lacks the columns."""

    integral: Float[np.ndarray, "row 1"] | None = None  # summed, over the summed template amplitude
    timing: Float[np.ndarray, "row feature"] | None = None
    share: Float[np.ndarray, "row channel"] | None = None
    energy: Float[np.ndarray, "row 1"] | None = None  # the summed amplitude

    @classmethod
    def of(cls, table: pd.DataFrame, channels: tuple[str, ...], reference: str) -> Quantities:
        names = feature_names("reduced", channels, reference)
        has_times = len(derived.available(table, names, reference)) == len(names)
        timing = derived.matrix(table, names, reference) if has_times else None
        amplitudes = of_channels(table, channels, "amp")
        if amplitudes is None:
            return cls(timing=timing)
        integrals = of_channels(table, channels, "integral")
        total = amplitudes.sum(axis=1, keepdims=True)
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = None if integrals is None else integrals.sum(axis=1, keepdims=True) / total
            shares = amplitudes / np.where(total > 0, total, np.nan)
        return cls(ratio, timing, shares, total)

    def present(self) -> dict[str, np.ndarray]:
        return {name: values for name, values in self._asdict().items() if values is not None}


class Bounds(NamedTuple):
    low: Float[np.ndarray, " quantity"]
    high: Float[np.ndarray, " quantity"]


class Cut(NamedTuple):
    values: Float[np.ndarray, " row"]  # what it judged by: sigmas, or keV
    failed: Bool[np.ndarray, " row"]
    widest: Bounds | None = None  # the limits of all runs together


def of_channels(
    table: pd.DataFrame, channels: tuple[str, ...], quantity: str
) -> Float[np.ndarray, "row channel"] | None:
    names = [column(channel, quantity) for channel in channels]
    return table[names].to_numpy(float) if set(names) <= set(table) else None


def unusual(
    values: Float[np.ndarray, "row quantity"], runs: Sequence[np.ndarray], core: Bool[np.ndarray, " row"], limit: float
) -> Cut:
    """Marks the rows with any value over `limit` sigmas from what their run's core events have."""
    pulls = np.full(len(values), np.nan)
    limits = []
    for rows in runs:
        if usual := _usual(values[rows[core[rows]]]):
            centre, sigma = usual
            deviations = (values[rows] - centre) / sigma
            worst = np.nan_to_num(np.abs(deviations), nan=-1).argmax(axis=1)
            pulls[rows] = deviations[np.arange(len(rows)), worst]
            limits += [centre - limit * sigma, centre + limit * sigma]
    widest = Bounds(np.min(limits, axis=0), np.max(limits, axis=0)) if limits else None
    return Cut(pulls, np.abs(pulls) > limit, widest)


def low_share(
    shares: Float[np.ndarray, "row channel"], runs: Sequence[np.ndarray], core: Bool[np.ndarray, " row"], limit: float
) -> Cut:
    """Marks the rows in which the channel that usually has the most, the nearest to the source, has too little."""
    pulls = np.full(len(shares), np.nan)
    for rows in runs:
        if usual := _usual(shares[rows[core[rows]]]):
            centre, sigma = usual
            nearest = centre.argmax()
            pulls[rows] = (shares[rows, nearest] - centre[nearest]) / sigma[nearest]
    return Cut(pulls, pulls < -limit)


def allowing_for_noise(cut: Cut, weakness: Float[np.ndarray, " row"], limit: float) -> Cut:
    """Noise spreads a weak pulse's values, in proportion to how many times weaker than usual it is."""
    pulls = cut.values / np.fmax(weakness, 1)
    return Cut(pulls, cut.failed & (np.abs(pulls) > limit), cut.widest)


def cut_flow(table: pd.DataFrame) -> pd.DataFrame:
    """How many rows each step marks by itself, and how many are left after it and all before."""
    cuts = Marks.of(table, "cuts")
    steps = {"all events": np.zeros(len(table), bool), "flags": ~Marks.of(table).clean}
    steps |= {name: np.array([name in text.split("|") for text in cuts.texts])[cuts.given] for name in CUTS}
    if (own := np.array([bool(_own_marks(text)) for text in cuts.texts])[cuts.given]).any():
        steps["your own marks"] = own
    left = (~np.logical_or.accumulate(list(steps.values()))).sum(axis=1)
    marked = [int(rows.sum()) for rows in steps.values()]
    return pd.DataFrame({"step": list(steps), "marked": marked, "left": left, "left (%)": 100 * left / len(table)})


def as_text(cuts: dict[str, Cut], table: pd.DataFrame) -> np.ndarray:
    """The column `cuts`: the names of those that each row fails, then the user's own marks there, joined by |."""
    patterns = sum((cut.failed << place for place, cut in enumerate(cuts.values())), np.zeros(len(table), int))
    ours = [[name for place, name in enumerate(cuts) if bits >> place & 1] for bits in range(2 ** len(cuts))]
    earlier = Marks.of(table, "cuts")
    theirs = [_own_marks(text) for text in earlier.texts]
    texts = [["|".join(names + own) for own in theirs] for names in ours]
    return np.array(texts, object)[patterns, earlier.given]


def _own_marks(text: str) -> list[str]:
    return [mark for mark in text.split("|") if mark and mark not in CUTS]


def _usual(core: Float[np.ndarray, "event quantity"]) -> tuple[np.ndarray, np.ndarray] | None:
    """The centre and a robust σ, from the events that have every value."""
    core = core[np.isfinite(core).all(axis=1)]
    if len(core) < _FEWEST_EVENTS:
        return None
    low, centre, high = np.quantile(core, _QUANTILES, axis=0)
    # The narrower side is safe from faults that pull one way; the wider allows for a skewed shape.
    sigma = np.minimum((high - low) / 2, 2 * np.minimum(high - centre, centre - low))
    return centre, np.maximum(sigma, _ROUNDING * np.abs(centre) + np.finfo(float).tiny ** 0.5)
