"""Each channel's gain over time.

log(amplitude / line energy) = a constant for the run + a smooth curve in time. The constants are free,
so the curve is learnt only from changes *within* runs, and the position dependence of amplitudes stays.
A jump in gain between two runs cannot be told from that dependence, and stays too.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

_POINTS = 101
_WAVES = 12
_PRIOR_SIZES = np.append(0, np.logspace(-3, -0.3, 12))
_CLIP_SIGMAS, _ROUNDS = 3.5, 3
_MAD_TO_SIGMA = 1.4826


class Gains(NamedTuple):
    time: Float[np.ndarray, " point"]
    gain: Float[np.ndarray, "channel point"]  # with a mean of about 1
    error: Float[np.ndarray, "channel point"]

    def at(self, time: np.ndarray) -> Float[np.ndarray, "event channel"]:
        """Outside the times that were fitted, nothing is known, and the gain is 1."""
        return np.nan_to_num(
            np.stack([np.interp(time, self.time, row, 1.0, 1.0) for row in self.gain], axis=1), nan=1.0
        )


def fit_gains(
    time: Float[np.ndarray, " event"],
    response: Float[np.ndarray, "event channel"],
    runs: Int[np.ndarray, " event"],
    covariates: Float[np.ndarray, "event covariate"],
    span: tuple[float, float],
) -> Gains:
    """`response` is amplitude over line energy. `covariates`, which gain does not affect, take out the beam's
    spread.
    """
    grid = np.linspace(*span, _POINTS)
    basis, on_grid = (_basis((values - span[0]) / (span[1] - span[0])) for values in (time, grid))
    on_grid -= basis.mean(axis=0)
    logs, kept = np.log(response), np.ones(len(time), bool)
    for _ in range(_ROUNDS):
        within = _within_runs(np.hstack([basis, logs]), runs, covariates, kept)
        design, targets = within[:, : basis.shape[1]], within[:, basis.shape[1] :]
        # The lines' own width moves all channels together. Fitting that apart keeps its noise out of the rest.
        axes = np.linalg.eigh(targets[kept].T @ targets[kept])[1]
        weights, covariances = map(
            np.array, zip(*(_smooth_fit(design[kept], one) for one in (targets[kept] @ axes).T), strict=True)
        )
        residuals = np.abs(targets - design @ (axes @ weights).T)
        kept = (residuals <= _CLIP_SIGMAS * _MAD_TO_SIGMA * np.median(residuals[kept], axis=0)).all(axis=1)
    gain = np.exp(axes @ weights @ on_grid.T)
    return Gains(grid, gain, gain * np.sqrt(axes**2 @ np.einsum("pi,aij,pj->ap", on_grid, covariances, on_grid)))


def _basis(share: np.ndarray) -> np.ndarray:
    """A slope, then cosines that shrink as a smooth curve's do."""
    waves = np.arange(1, _WAVES + 1)
    return np.hstack([share[:, None] - 0.5, np.cos(np.pi * share[:, None] * waves) / waves**2])


def _within_runs(values: np.ndarray, runs: np.ndarray, covariates: np.ndarray, kept: np.ndarray) -> np.ndarray:
    result = np.zeros(values.shape)
    for run in np.unique(runs[kept]):
        rows = runs == run
        own = covariates[rows] - covariates[rows].mean(axis=0)
        # Where a run has few events, the covariates would fit its noise.
        own = own / np.maximum(own.std(axis=0), 1e-300) if kept[rows].sum() > 5 * own.shape[1] else own[:, :0]
        design = np.hstack([np.ones((len(own), 1)), own])
        result[rows] = values[rows] - design @ np.linalg.lstsq(design[kept[rows]], values[rows & kept], rcond=None)[0]
    return result


def _smooth_fit(design: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The posterior mean and covariance, with the slope's and the cosines' sizes set by marginal likelihood."""
    gram, cross, total = design.T @ design, design.T @ target, target @ target + 1e-300
    noise = max(total - cross @ np.linalg.lstsq(gram, cross, rcond=None)[0], 1e-12 * total) / max(
        len(target) - len(gram), 1
    )
    sizes = np.array([[slope] + [waves] * _WAVES for slope in _PRIOR_SIZES for waves in _PRIOR_SIZES])
    outer = sizes[:, :, None] * sizes[:, None]
    precision = np.eye(len(gram)) + outer * gram / noise
    covariances = outer * np.linalg.inv(precision)
    means = covariances @ cross / noise
    evidence = (means @ cross / noise - np.linalg.slogdet(precision)[1]) / 2
    # A correction must earn its place: no drift at all, and a plain slope, each start out as likely as all the rest.
    evidence += np.log(len(_PRIOR_SIZES)) * (sizes[:, :2] == 0).sum(axis=1)
    weight = np.exp(evidence - evidence.max())
    weight /= weight.sum()
    mean = weight @ means
    return mean, np.einsum("s,sij->ij", weight, covariances + (means - mean)[:, :, None] * (means - mean)[:, None])
