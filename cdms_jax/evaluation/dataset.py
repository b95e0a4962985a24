"""A table made ready for fitting: checked, its features and targets chosen, its bad rows set aside."""

import logging
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from cdms_jax import features
from cdms_jax.detector import reference_channel
from cdms_jax.errors import listed, require
from cdms_jax.features import COORDINATES, FEATURE_SETS, TARGETS
from cdms_jax.settings import require_choice
from cdms_jax.table import derived, marks, positions
from cdms_jax.table.physics import require_physical
from cdms_jax.table.record import MIXED, Record

_MOST_FEATURES = 1024
_FARTHEST_MM, _SHORTEST_SCAN_MM = 500, 0.2
_STRAY_SHARE = 0.02  # of the usual number of events at a position

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Dataset:
    """`x`, `y` and `runs` hold the usable rows only."""

    x: Float[np.ndarray, "event feature"]
    y: Float[np.ndarray, "event target"]
    runs: Int[np.ndarray, " event"]  # each event's position, as a row of `positions`
    positions: Float[np.ndarray, "position target"]
    names: tuple[str, ...]
    targets: tuple[str, ...]
    reference: str | None
    usable: Bool[np.ndarray, " row"]
    flags: np.ndarray  # why each of the table's rows is left out

    @property
    def left_out(self) -> Counter[str]:
        """Each row counts under its first reason."""
        return features.reasons_in(text.partition("|")[0] for text in self.flags[~self.usable])


def prepare(table: pd.DataFrame, chosen: str | tuple[str, ...], target: tuple[str, ...] | None = None) -> Dataset:
    """`table` is in the form that `read_table` gives."""
    require(len(table), "has no rows.")
    channels = derived.live_channels(table)
    reference = reference_channel(channels) if channels else None
    require_physical(table, reference)
    if dead := sorted(set(features.channels_of(filter(features.is_time, table))) - set(channels)):
        _log.warning("Channel %s has no values in this table, and is not used.", listed(dead))
    targets, y = _targets(table, target)
    names = _feature_names(table, chosen, channels, reference)
    require(not set(names) & {*TARGETS, *targets}, "The position cannot be one of the features.")
    require(
        not (Record.of(table).templates == MIXED and features.uses_calibration(names)),
        "joins tables whose amplitudes come from different templates. "
        "Extract the files together, or with --calibration.",
    )
    x = derived.matrix(table, names, reference)
    flags = marks.row_flags(table, x, reference)
    marks.add(flags, ~np.isfinite(y).all(axis=1), "no_position")
    cuts = marks.marks_in(table, "cuts")
    for reasons in set(cuts[(cuts != "") & (flags == "")]):
        marks.add(flags, (cuts == reasons) & (flags == ""), f"cut:{reasons.replace('|', '+')}")
    usable = flags == ""
    require(usable.any(), f"has no usable row. The first is marked {flags[0]}.")
    # A mistyped or cut-off label would count as a whole run.
    runs = positions.number_positions(y[usable])
    sizes = np.bincount(runs)[runs]
    stray = np.zeros(len(table), bool)
    stray[usable] = sizes < min(3, _STRAY_SHARE * np.median(sizes))
    marks.add(flags, stray, "stray_position")
    usable, runs = usable & ~stray, np.unique(runs[~stray[usable]], return_inverse=True)[1]
    x, y = (np.ascontiguousarray(part if usable.all() else part[usable]) for part in (x, y))
    require(np.abs(y).max() < _FARTHEST_MM, f"has a position of {np.abs(y).max():g}, which cannot be millimetres.")
    where = positions.centres(y, runs)
    require(len(where) > 1, f"has only one source position ({listed(where[0])} mm), and a model needs several.")
    require(
        np.ptp(y, axis=0).max() > _SHORTEST_SCAN_MM, f"its positions span {np.ptp(y):.3g}, which cannot be millimetres."
    )
    dataset = Dataset(x, y, runs, where, names, targets, reference, usable, flags)
    if not usable.all():
        _log.warning("%d of %d rows are left out: %s.", (~usable).sum(), len(usable), features.tally(dataset.left_out))
    return dataset


def _targets(table: pd.DataFrame, target: tuple[str, ...] | None) -> tuple[tuple[str, ...], np.ndarray]:
    present = [name for name in COORDINATES if name in table]
    if not target:
        varying = [name for name in present if table[name].max() - table[name].min() > positions.TOLERANCE_MM]
        target = tuple(varying or (["radius"] if "radius" in table else present[:1]))
        require(
            target, f"has no column y (or x, z, radius) with the source position in mm. It has {listed(table.columns)}."
        )
    for name in target:
        require_choice(name, "target", TARGETS)
    require(
        len(set(target)) == len(target) and (len(target) == 1 or "radius" not in target),
        "target must be radius, or up to three of x, y and z.",
    )
    if target == ("radius",) and "radius" not in table and (plane := [name for name in "xy" if name in table]):
        return target, np.linalg.norm(table[plane].to_numpy(), axis=1, keepdims=True)
    return target, derived.matrix(table, target, None)


def _feature_names(
    table: pd.DataFrame, chosen: str | tuple[str, ...], channels: tuple[str, ...], reference: str | None
) -> tuple[str, ...]:
    if not isinstance(chosen, str):
        names = tuple(name if name in table else features.canonical(name) for name in chosen)
        require(0 < len(names) <= _MOST_FEATURES, f"features must name from 1 to {_MOST_FEATURES} columns.")
        return names
    require(
        channels,
        f"has no pulse columns such as PCr20, only {listed(table.columns)}. Name your own with features=[a,b].",
    )
    if chosen == "auto":
        has_crossings = any((features.parse(name) or "  ")[1] in features.CROSSINGS for name in table)
        chosen = "timing" if has_crossings else "reduced"
    require_choice(chosen, "features", ("auto", *FEATURE_SETS))
    return features.feature_names(chosen, channels, reference)
