"""The energy scale, from the source's x-ray lines."""

import numpy as np

_STEP = 0.002  # in the logarithm of the amplitude
_FEWEST_EVENTS = 5


def find_scale(total: np.ndarray, lines_kev: tuple[float, ...], window: float) -> float:
    """The amplitude for each keV that puts a peak in every line's window, or NaN if none does.

    `window` is each line's half width, as a share of its energy.
    """
    logs = np.sort(np.log(total[(total > 0) & np.isfinite(total)]))
    lines = np.log(lines_kev)
    if len(logs) < _FEWEST_EVENTS * len(lines):
        return np.nan
    low, high = np.quantile(logs, (0.005, 0.995))
    scales = np.arange(low - lines.max(), high - lines.min() + _STEP, _STEP)

    def counts(half_width: float) -> np.ndarray:
        centres = scales[:, None] + lines
        return np.searchsorted(logs, centres + half_width) - np.searchsorted(logs, centres - half_width)

    # A flat spectrum has half of a window's events in its middle half; a peak has more.
    middle = counts(window / 2)
    whole = counts(window)
    best = np.log1p(middle).sum(axis=1).argmax()
    inner = middle[best]
    outer = whole[best]
    significant = 2 * inner.sum() - outer.sum() > 4 * np.sqrt(outer.sum())
    resolved = (inner >= 0.7 * outer).all() and inner.min() >= max(_FEWEST_EVENTS, inner.max() / 10)
    if not (significant and resolved):
        return np.nan
    offsets = offset_from_lines(np.exp(logs - scales[best]), lines_kev)
    return float(np.exp(scales[best]) * (1 + np.median(offsets[np.abs(offsets) < window])))


def mismatch(energy: np.ndarray, lines_kev: tuple[float, ...], window: float) -> float:
    """By how much the peaks differ in their offsets from their lines, as a share of the energy."""
    offsets = (energy / line - 1 for line in lines_kev)
    peaks = [one[np.abs(one) < window] for one in offsets]
    return float(np.ptp([np.median(peak) for peak in peaks if len(peak)] or [0]))


def nearest_line(energy: np.ndarray, lines_kev: tuple[float, ...]) -> np.ndarray:
    lines = np.array(lines_kev)
    return lines[np.abs(energy[:, None] / lines - 1).argmin(axis=1)]


def offset_from_lines(energy: np.ndarray, lines_kev: tuple[float, ...]) -> np.ndarray:
    """Each energy over its nearest line's, less one."""
    return energy / nearest_line(energy, lines_kev) - 1
