"""Gain drift, from the source's lines: log(amplitude / line energy) = a level for the run + a smooth curve in time.

The levels are free, as they depend on the position, so curves are learnt only from changes within runs. Taking
those out can only help. But equal slopes in runs that follow each other are either one long drift or a sag that
recovers each time, and taking a sag for a drift wrecks the amplitudes. So by default each run keeps its level.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from cdms_jax.selection.curves import Curves, basis, fit_curves
from cdms_jax.selection.gain import GainCurve
from cdms_jax.selection.steps import MAD_TO_SIGMA

FEWEST_EVENTS = 20
_MOST_EVENTS = 20_000  # of one run
_EVENTS_A_COVARIATE = 5  # with fewer, the covariates would fit the noise
_WAVES = 12
_POINTS_A_WAVE = 8
_WAVES_IN_ALL_RUNS = 600
_STRAY_TIMES = 0.02  # the share of a run's timestamps, at each end, that may be wrong
_TIME_MARGIN = 0.25  # they are if they lie this share of the run beyond the rest
_CLIP_SIGMAS = 4.0
_CLIPPINGS = 2
_LEAST_NOISE = 1e-4
_RANK_TOLERANCE = 1e-10  # a run with few distinct times does not fix every term
_DIGITS = 6

_LEAST_COVERAGE = 0.7  # of a scan's time by its runs. In longer gaps the gain may do anything
_MOST_MISFIT = 5.0  # the log odds that the runs differ from one smooth curve
_FEWEST_RUNS = 4  # whose sums show a trend and its error
_SURE_SIGMAS = 3.0
_HALFWAY = 0.5  # between sums that ignore the curve (0) and sums that follow it (1)
_LARGEST_UNSHOWN = 0.2  # the drift that is believed without the sums showing it
_OPPOSITE_SHARE = 0.25  # of the largest drift, by which another channel must go the other way


class LineEvents(NamedTuple):
    """One run's events in the source's lines."""

    time: Float[np.ndarray, " event"]
    response: Float[np.ndarray, "event channel"]  # amplitude over the line's energy
    covariates: Float[np.ndarray, "event covariate"]  # which gain does not affect, and take out the beam's spread


class Drift(NamedTuple):
    curves: tuple[GainCurve, ...]  # one for each run, or one for all
    across_runs: bool


class _Sums(NamedTuple):
    """For each run: the products of all terms and log responses, less what its level and covariates explain."""

    products: Float[np.ndarray, "run column column"]
    means: Float[np.ndarray, "run column"]
    events: Float[np.ndarray, " run"]
    freedom: Float[np.ndarray, " run"]


class _Columns(NamedTuple):
    """Of the sums: the terms of a curve over the scan, those of a curve over the run, and the channels."""

    scan: slice
    run: slice
    logs: slice


def span_of(time: Float[np.ndarray, " event"]) -> Float[np.ndarray, " 2"]:
    """A run's first and last time, without timestamps that lie far from the rest."""
    early, late = np.quantile(time, (_STRAY_TIMES, 1 - _STRAY_TIMES), method="nearest")
    margin = _TIME_MARGIN * (late - early)
    sound = time[(time >= early - margin) & (time <= late + margin)]
    return np.array([sound.min(), sound.max()])


def fit_drift(runs: list[LineEvents], spans: Float[np.ndarray, "run 2"], *, continuous: bool = False) -> Drift:
    """Every event must lie within its run's span. With `continuous`, what could be a sag is taken for a drift."""
    waves = int(np.clip(_WAVES_IN_ALL_RUNS // len(runs), 1, _WAVES))
    whole = np.array([spans.min(), spans.max()])
    columns = _Columns(slice(_WAVES + 1), slice(_WAVES + 1, _WAVES + waves + 2), slice(_WAVES + waves + 2, None))
    each = [_sums(run, whole, span, waves) for run, span in zip(runs, spans, strict=True)]
    sums = _Sums(*map(np.array, zip(*each, strict=True)))
    to_series, to_logs = _independent_series(sums, columns)
    cross = sums.products[:, :, columns.logs] @ to_series

    within = sums.products[:, columns.run, columns.run]
    if len(runs) > 1 and np.diff(spans).sum() >= _LEAST_COVERAGE * np.ptp(whole):
        smooth = _shared(sums.products[:, columns.scan, columns.scan], cross[:, columns.scan])
        beyond = cross[:, columns.run] - sums.products[:, columns.run, columns.scan] @ smooth.mean[0]
        fits_all_runs = _within_runs(within, beyond).evidence.max() < _MOST_MISFIT
        if fits_all_runs and (continuous or _goes_on_across_runs(sums, columns, smooth.mean[0] @ to_logs)):
            centre = np.average(sums.means[:, columns.scan], axis=0, weights=sums.events)
            return Drift((_curve(smooth, 0, centre, whole, to_logs),), across_runs=True)
    own = _within_runs(within, cross[:, columns.run])
    curves = (_curve(own, run, sums.means[run, columns.run], span, to_logs) for run, span in enumerate(spans))
    return Drift(tuple(curves), across_runs=False)


def _sums(run: LineEvents, whole: np.ndarray, span: np.ndarray, waves: int) -> tuple[np.ndarray, np.ndarray, int, int]:
    time, response, covariates = (part[:: 1 + len(part) // _MOST_EVENTS] for part in run)
    if len(time) <= _EVENTS_A_COVARIATE * covariates.shape[1]:
        covariates = covariates[:, :0]
    covariates = covariates / np.maximum(covariates.std(axis=0), np.finfo(float).tiny ** 0.5)
    over_scan = basis((time - whole[0]) / np.ptp(whole), _WAVES)
    over_run = basis((time - span[0]) / np.ptp(span), waves)
    logs = np.log(response)
    kept = _without_outliers(logs, np.hstack([over_run[:, :3], covariates]))
    values = np.hstack([over_scan, over_run, logs])[kept]
    residuals = _residuals(values, covariates[kept], slice(None))
    return residuals.T @ residuals, values.mean(axis=0), len(values), len(values) - covariates.shape[1] - 1


def _without_outliers(logs: np.ndarray, design: np.ndarray) -> Bool[np.ndarray, " event"]:
    kept = np.ones(len(logs), bool)
    for _ in range(_CLIPPINGS):
        residuals = _residuals(logs, design, kept)
        deviations = np.abs(residuals - np.median(residuals, axis=0))
        kept = (deviations <= _CLIP_SIGMAS * (MAD_TO_SIGMA * np.median(deviations, axis=0) + _LEAST_NOISE)).all(axis=1)
    return kept


def _residuals(values: np.ndarray, design: np.ndarray, fitted: np.ndarray | slice) -> np.ndarray:
    values = values - values[fitted].mean(axis=0)
    design = design - design[fitted].mean(axis=0)
    return values - design @ np.linalg.lstsq(design[fitted], values[fitted], rcond=None)[0]


def _independent_series(sums: _Sums, columns: _Columns) -> tuple[np.ndarray, np.ndarray]:
    """The matrices to mixtures of the channels with independent noise of 1, and back.

    The lines' own width moves all channels together. Fitting that apart keeps its noise out of the rest.
    """
    terms = sums.products[:, columns.run, columns.run]
    cross = sums.products[:, columns.run, columns.logs]
    explained = cross.mT @ np.linalg.pinv(terms, hermitian=True, rtol=_RANK_TOLERANCE) @ cross
    left = sums.products[:, columns.logs, columns.logs] - explained
    variances, axes = np.linalg.eigh(left.sum(axis=0) / np.maximum(sums.freedom - terms.shape[1], 1).sum())
    noise = np.sqrt(np.maximum(variances, _LEAST_NOISE**2))
    return axes / noise, (axes * noise).T


def _shared(gram: np.ndarray, cross: np.ndarray) -> Curves:
    """One curve for all runs."""
    return fit_curves(gram.sum(axis=0, keepdims=True), cross.sum(axis=0, keepdims=True))


def _within_runs(gram: np.ndarray, cross: np.ndarray) -> Curves:
    """What all runs do alike, such as a sag, and on top of that each run's own course."""
    shared = _shared(gram, cross)
    if len(gram) == 1:
        return shared
    own = fit_curves(gram, cross - gram @ shared.mean[0])
    return Curves(shared.mean + own.mean, shared.covariance + own.covariance, shared.evidence + own.evidence)


def _goes_on_across_runs(sums: _Sums, columns: _Columns, weights: Float[np.ndarray, "term channel"]) -> bool:
    """Whether the curve with these weights is a drift, and no sag.

    The summed amplitude hardly depends on position, so the runs' sums follow a drift and ignore a sag. A drift that
    cancels in the sum shows otherwise: what recovers between runs moves all channels the same way.
    """
    slopes, errors = _sure_slopes(sums, columns, weights)
    if len(sums.events) < _FEWEST_RUNS or not len(slopes):
        return False
    levels = sums.means[:, columns.logs]
    drifts = sums.means[:, columns.scan] @ weights
    total = np.logaddexp.reduce(levels, axis=1)
    expected = total - np.logaddexp.reduce(levels - drifts, axis=1)
    (followed, _), covariance = np.polyfit(expected, total, 1, cov=True)
    margin = _SURE_SIGMAS * np.sqrt(covariance[0, 0])
    margin_with_curve = np.hypot(margin, _SURE_SIGMAS * (errors / np.abs(slopes)).min())
    is_shown = followed > margin and abs(followed - 1) < min(_HALFWAY, margin_with_curve)
    is_refuted = followed < min(_HALFWAY, 1 - margin)
    both_ways = slopes.max() > 0 and slopes.min() < -_OPPOSITE_SHARE
    return bool(is_shown or (both_ways and not is_refuted and np.ptp(drifts, axis=0).max() < _LARGEST_UNSHOWN))


def _sure_slopes(sums: _Sums, columns: _Columns, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far the channels move with the one that drifts most, and the errors; for those that surely move."""
    products = sums.products.sum(axis=0)
    powers = np.einsum("tc,tu,uc->c", weights, products[columns.scan, columns.scan], weights)
    power = max(powers.max(), _LEAST_NOISE**2)
    slopes = weights[:, powers.argmax()] @ products[columns.scan, columns.logs] / power
    left = np.diag(products[columns.logs, columns.logs]) - power * slopes**2
    errors = np.sqrt(np.maximum(left / sums.freedom.sum(), _LEAST_NOISE**2) / power)
    sure = np.abs(slopes) > _SURE_SIGMAS * errors
    return slopes[sure], errors[sure]


def _curve(curves: Curves, group: int, centre: np.ndarray, span: np.ndarray, to_logs: np.ndarray) -> GainCurve:
    waves = len(centre) - 1
    share = np.linspace(0, 1, _POINTS_A_WAVE * waves + 1)
    terms = basis(share, waves) - centre
    gain = np.exp(terms @ curves.mean[group] @ to_logs).T
    variance = np.einsum("pt,stu,pu,sc->cp", terms, curves.covariance[group], terms, to_logs**2, optimize=True)
    return GainCurve(
        np.linspace(span[0], span[1], len(share)), gain.round(_DIGITS), (gain * np.sqrt(variance)).round(_DIGITS)
    )
