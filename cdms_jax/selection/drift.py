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
_DIGITS = 6

_LEAST_COVERAGE = 0.7  # of a scan's time by its runs. In longer gaps the gain may do anything
_MOST_MISFIT = 5.0  # the log odds that the runs differ from one smooth curve
_SURE_SIGMAS = 3.0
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


# The columns of the sums: the terms of a curve over the scan, the terms of a curve over the run, the channels.
class _Columns(NamedTuple):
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

    smooth = fit_curves(
        sums.products[:, columns.scan, columns.scan].sum(axis=0)[None], cross[:, columns.scan].sum(axis=0)[None]
    )
    if len(runs) > 1 and np.diff(spans).sum() >= _LEAST_COVERAGE * np.ptp(whole):
        beyond = cross[:, columns.run] - sums.products[:, columns.run, columns.scan] @ smooth.mean[0]
        misfit = _within_runs(sums.products[:, columns.run, columns.run], beyond).evidence.max()
        if misfit < _MOST_MISFIT and (continuous or _goes_on_across_runs(sums, columns, smooth.mean[0] @ to_logs)):
            centre = np.average(sums.means[:, columns.scan], axis=0, weights=sums.events)
            return Drift((_curve(smooth, 0, centre, whole, to_logs),), across_runs=True)
    own = _within_runs(sums.products[:, columns.run, columns.run], cross[:, columns.run])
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
    left = (
        sums.products[:, columns.logs, columns.logs]
        - cross.mT @ np.linalg.pinv(terms, hermitian=True, rtol=1e-10) @ cross
    )
    variances, axes = np.linalg.eigh(left.sum(axis=0) / np.maximum(sums.freedom - terms.shape[1], 1).sum())
    noise = np.sqrt(np.maximum(variances, _LEAST_NOISE**2))
    return axes / noise, (axes * noise).T


def _within_runs(gram: np.ndarray, cross: np.ndarray) -> Curves:
    """What all runs do alike, such as a sag, and on top of that each run's own course."""
    shared = fit_curves(gram.sum(axis=0)[None], cross.sum(axis=0)[None])
    if len(gram) == 1:
        return shared
    own = fit_curves(gram, cross - gram @ shared.mean[0])
    return Curves(shared.mean + own.mean, shared.covariance + own.covariance, shared.evidence + own.evidence)


def _goes_on_across_runs(sums: _Sums, columns: _Columns, weights: Float[np.ndarray, "term channel"]) -> bool:
    """Whether the curve with these weights is a drift, and no sag.

    The summed amplitude hardly depends on position, so the runs' sums follow a drift and ignore a sag. A drift that
    cancels in the sum shows otherwise: what recovers between runs moves all channels the same way.
    """
    gram = sums.products[:, columns.scan, columns.scan].sum(axis=0)
    pattern = weights[:, np.einsum("tc,tu,uc->c", weights, gram, weights).argmax()]
    power = pattern @ gram @ pattern
    if len(sums.events) < 4 or power <= 0:
        return False
    sizes = pattern @ sums.products[:, columns.scan, columns.logs].sum(axis=0) / power
    squares = np.diag(sums.products[:, columns.logs, columns.logs].sum(axis=0))
    errors = np.sqrt(np.maximum(squares - power * sizes**2, 0) / sums.freedom.sum() / power)
    sure = np.abs(sizes) > _SURE_SIGMAS * errors
    if not sure.any():
        return False

    levels = sums.means[:, columns.logs]
    total = np.logaddexp.reduce(levels, axis=1)
    expected = total - np.logaddexp.reduce(levels - sums.means[:, columns.scan] @ weights, axis=1)
    (followed, _), covariance = np.polyfit(expected, total, 1, cov=True)
    error = np.sqrt(covariance[0, 0])
    if (sizes[sure] > 0).any() and (sizes[sure] < -_OPPOSITE_SHARE).any():
        return bool(followed > min(0.5, 1 - _SURE_SIGMAS * error))
    error_with_curve = np.hypot(error, (errors / np.abs(sizes))[sure].min())
    return bool(followed > _SURE_SIGMAS * error and abs(followed - 1) < min(0.5, _SURE_SIGMAS * error_with_curve))


def _curve(curves: Curves, group: int, centre: np.ndarray, span: np.ndarray, to_logs: np.ndarray) -> GainCurve:
    waves = len(centre) - 1
    share = np.linspace(0, 1, _POINTS_A_WAVE * waves + 1)
    terms = basis(share, waves) - centre
    gain = np.exp(terms @ curves.mean[group] @ to_logs).T
    variance = np.einsum("pt,stu,pu,sc->cp", terms, curves.covariance[group], terms, to_logs**2, optimize=True)
    return GainCurve(np.linspace(*span, len(share)), gain.round(_DIGITS), (gain * np.sqrt(variance)).round(_DIGITS))
