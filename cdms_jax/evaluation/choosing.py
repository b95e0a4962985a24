"""Which of a table's columns a model reads, and which it predicts."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from cdms_jax import features
from cdms_jax.errors import listed, require
from cdms_jax.evaluation.amplitudes import with_amplitudes
from cdms_jax.features import COORDINATES, FEATURE_SETS, TARGETS
from cdms_jax.io.label_names import require_named_coordinates
from cdms_jax.settings import require_choice
from cdms_jax.table import derived
from cdms_jax.table.intake import Intake
from cdms_jax.table.positions import TOLERANCE_MM

_MOST_FEATURES = 1024
_FEWEST_ROW_NUMBERS = 20
# A coordinate that the stage held still may jitter by so much, in mm and as a share of the one that it moved.
_JITTER_MM = 0.5
_JITTER_SHARE = 0.04


def choose_targets(
    table: pd.DataFrame, target: tuple[str, ...] | None
) -> tuple[tuple[str, ...], Float[np.ndarray, "row target"]]:
    target = target or _moving_coordinates(table)
    for name in target:
        require_choice(name, "target", TARGETS)
    require(
        len(set(target)) == len(target) and (len(target) == 1 or "radius" not in target),
        "target must be radius, or up to three of x, y and z.",
    )
    if target == ("radius",) and "radius" not in table and (plane := [name for name in "xy" if name in table]):
        return target, np.linalg.norm(table[plane].to_numpy(), axis=1, keepdims=True)
    return target, derived.matrix(table, target, None)


def choose_features(intake: Intake, chosen: str | tuple[str, ...], *, waveforms: bool = False) -> tuple[str, ...]:
    """With `waveforms`, "auto" also takes the multi-template amplitudes."""
    table = intake.table
    if not isinstance(chosen, str):
        names = tuple(name if name in table else features.canonical(name) for name in chosen)
        require(0 < len(names) <= _MOST_FEATURES, f"features must name from 1 to {_MOST_FEATURES} columns.")
        require(len(set(names)) == len(names), "features names a column twice.")
        return names
    require(
        intake.channels,
        f"has no pulse columns such as PCr20, only {listed(table.columns)}. Name your own with features=[a,b].",
    )
    if chosen == "auto":
        quantities = {parsed[1] for name in table if (parsed := features.parse(name))}
        times = choose_features(intake, "timing" if quantities & set(features.CROSSINGS) else "reduced")
        return with_amplitudes(intake, times) if waveforms else times
    require_choice(chosen, "features", ("auto", *FEATURE_SETS, "amplitudes"))
    if chosen == "amplitudes":
        count = features.template_count(table.columns)
        require(count, "has no multi-template amplitudes such as PAamp0. Extract its traces again to get them.")
        return features.amplitude_names(intake.channels, count)
    return features.feature_names(chosen, intake.channels, intake.reference)


def moving(table: pd.DataFrame) -> tuple[str, ...]:
    """The coordinates that the source moved along."""
    spreads = {name: table[name].std() for name in COORDINATES if name in table and table[name].count() > 1}
    still = min(_JITTER_MM, _JITTER_SHARE * max(spreads.values(), default=0.0))
    return tuple(name for name, spread in spreads.items() if spread > max(still, TOLERANCE_MM / 100))


def _moving_coordinates(table: pd.DataFrame) -> tuple[str, ...]:
    require_named_coordinates(table)
    present = [name for name in COORDINATES if name in table]
    target = moving(table) or tuple(["radius"] if "radius" in table else present[:1])
    require(
        target, f"has no column y (or x, z, radius) with the source position in mm. It has {listed(table.columns)}."
    )
    for name in target:
        steps = np.diff(table[name].to_numpy())
        require(
            len(steps) < _FEWEST_ROW_NUMBERS or (steps != 1).any(),
            f"its column {name} counts up by one, as the row numbers that R saves do. Drop it, or name the "
            "coordinates with target=.",
        )
    return target
