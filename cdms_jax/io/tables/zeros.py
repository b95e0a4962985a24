"""Zeros that stand for missing values.

Where CDMSBats cannot follow a pulse, a failed walk, it leaves all of that channel's times at 0.0. And a dead
channel's amplitudes are zeros once a table's gaps have been filled.
"""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from cdms_jax.features import CROSSINGS, REDUCED, TEMPLATE_AMPLITUDES, is_time, parse

_FEWEST_ZEROS = 2  # a reference channel's r20 is zero by right
_FEWEST_ALIKE = 4  # rounding can make a few neighbouring crossings equal


def without_false_zeros(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The columns that change."""
    return _without_failed_walks(columns) | _without_empty_fits(columns)


def _without_empty_fits(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """No fit to a real trace gives exactly zero for all of a channel's templates."""
    channels: dict[str, list[str]] = defaultdict(list)
    for name in columns:
        if (parsed := parse(name)) and parsed[1] in TEMPLATE_AMPLITUDES:
            channels[parsed[0]].append(name)
    changed: dict[str, np.ndarray] = {}
    for names in channels.values():
        empty = _rows_alike([columns[name] for name in names], only_zeros=True)
        if len(empty):
            changed |= {name: _blanked(columns[name], empty) for name in names}
    return changed


def _without_failed_walks(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The time columns that change, with NaN for each failed walk, also if another channel's time was subtracted."""
    channels: dict[str, dict[str, str]] = defaultdict(dict)
    for name in filter(is_time, columns):
        channel, quantity = parse(name) or ("", "")
        if quantity in (*CROSSINGS, *REDUCED):
            channels[channel][quantity] = name
    changed: dict[str, np.ndarray] = {}
    for names in channels.values():
        walked = [name for quantity, name in names.items() if quantity in CROSSINGS]
        spans = [name for quantity, name in names.items() if quantity in REDUCED and quantity != "start"]
        times = [columns[name] for name in (walked if len(walked) >= _FEWEST_ZEROS else spans)]
        failed = _rows_alike(times, only_zeros=len(times) < _FEWEST_ALIKE)
        if len(failed):
            changed |= {name: _blanked(columns[name], failed) for name in names.values()}
    return changed


def _rows_alike(columns: list[np.ndarray], *, only_zeros: bool) -> np.ndarray:
    """The rows in which all of two or more columns hold one value."""
    if len(columns) < _FEWEST_ZEROS:
        return np.empty(0, int)
    first, *others = columns
    rows = np.flatnonzero(first == others[-1])
    for values in others:
        rows = rows[values[rows] == first[rows]]
    return rows[first[rows] == 0] if only_zeros else rows


def _blanked(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    values = values.copy()
    values[rows] = np.nan
    return values
