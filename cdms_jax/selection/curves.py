"""Smooth curves fitted to noisy series, with their size averaged over by marginal likelihood."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

_SIZES = np.append(0, np.logspace(-1.5, 3, 12))  # of a slope or a wave, in units of one event's noise


class Curves(NamedTuple):
    mean: Float[np.ndarray, "group term series"]
    covariance: Float[np.ndarray, "group series term term"]
    evidence: Float[np.ndarray, " series"]  # the log of the odds against there being no curve


def basis(share: Float[np.ndarray, " event"], waves: int) -> Float[np.ndarray, "event term"]:
    """Over shares from 0 to 1: a slope, then cosines that shrink as a smooth curve's do."""
    orders = np.arange(1, waves + 1)
    return np.hstack([share[:, None] - 0.5, np.cos(np.pi * share[:, None] * orders) / orders**2])


def fit_curves(gram: Float[np.ndarray, "group term term"], cross: Float[np.ndarray, "group term series"]) -> Curves:
    """From BᵀB and Bᵀy, for noise of 1. Each group has its own curve, and the groups' curves are of like size."""
    terms = gram.shape[1]
    sizes = np.array([[slope] + [waves] * (terms - 1) for slope in _SIZES for waves in _SIZES])
    outer = (sizes[:, :, None] * sizes[:, None])[:, None]
    precision = np.eye(terms) + outer * gram
    covariances = outer * np.linalg.inv(precision)
    means = covariances @ cross
    log_odds = ((means * cross).sum(axis=(1, 2)) - np.linalg.slogdet(precision)[1].sum(axis=1)[:, None]) / 2
    # A correction must earn its place: no slope, and no waves, each start out as likely as all sizes together.
    prior = np.where(sizes[:, :2] == 0, 1 / 2, 1 / 2 / (len(_SIZES) - 1)).prod(axis=1)
    log_weights = log_odds + np.log(prior)[:, None]
    evidence = np.logaddexp.reduce(log_weights, axis=0)
    weights = np.exp(log_weights - evidence)
    mean = np.einsum("ps,pgts->gts", weights, means)
    within = np.einsum("ps,pgtu->gstu", weights, covariances)
    between = np.einsum("pgts,pgus->gstu", weights[:, None, None] * (means - mean), means - mean)
    return Curves(mean, within + between, evidence)
