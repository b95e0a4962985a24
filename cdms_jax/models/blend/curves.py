"""Smooth curves through the runs' means: Gaussian processes with a free constant, for a grid of smoothness."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cdms_jax.runtime import eigh, einsum, matmul

# Lengths are in units of half the scan's extent. The first four kernels are Matérn 5/2. The last
# is a straight line plus Matérn 3/2, and so goes on straight beyond the scan.
_LENGTHS = np.array([0.7, 1.4, 2.8, 5.6, 2.4])
_LINE = np.array([0, 0, 0, 0, 10.0])
_RATIOS = 10.0 ** np.arange(-2, 5.1, 0.5)  # the curve's variance over the runs' scatter round it

# Log priors (kernel, ratio). With the first, each direction's marginal likelihood weighs the choices.
ADAPTIVE = np.where(_LINE[:, None] > 0, -np.inf, 0 * _RATIOS)
STIFF = np.where((_LINE[:, None] > 0) & np.isclose(_RATIOS, 10**1.5), 0, -np.inf)


class Smoother(NamedTuple):
    """In the eigenvectors of each centred kernel matrix, where every ratio costs a division."""

    vectors: Float[Array, "kernel run mode"]
    gain: Float[Array, "kernel ratio mode"]  # the share of each mode that counts as scatter
    reach: Float[Array, "kernel point mode"]  # each point's covariance with each mode
    variance: Float[Array, "kernel ratio point"]  # of the curve, in units of the scatter
    runs: Float[Array, ""]


def smoother(
    positions: Float[Array, "run target"], present: Float[Array, " run"], points: Float[Array, "point target"]
) -> Smoother:
    mean = present / present.sum()
    centring = jnp.diag(present) - jnp.outer(present, mean)
    among, across = _kernels(positions, positions), _kernels(points, positions)
    values, vectors = jax.vmap(eigh)(einsum("ij,kjl,lm->kim", centring, among, centring))
    gain = 1 / (1 + _RATIOS[None, :, None] * jnp.maximum(values, 0)[:, None])
    pull = einsum("kij,j->ki", among, mean)
    reach = einsum("kpi,ij,kjm->kpm", across - pull[:, None], centring, vectors)
    prior = (
        1
        + _LINE[:, None] * (points**2).sum(axis=1)[None]
        - 2 * einsum("kpi,i->kp", across, mean)
        + einsum("ki,i->k", pull, mean)[:, None]
    )
    ratio = _RATIOS[None, :, None]
    variance = ratio * prior[:, None] - ratio**2 * einsum("kpm,krm->krp", reach**2, gain) + 1 / present.sum()
    return Smoother(vectors, gain, reach, jnp.maximum(variance, 0), present.sum())


class Curves(NamedTuple):
    mean: Float[Array, "point axis"]
    variance: Float[Array, "point axis"]
    offsets: Float[Array, "run axis"]  # of each run from the curve, scaled to the size of a new run's


def fit_curves(basis: Smoother, means: Float[Array, "run axis"], log_prior: Float[Array, "kernel ratio"]) -> Curves:
    """Average over smoothness, for each axis by itself. `means` are centred, and zero for absent runs."""
    modes = einsum("krm,ra->kma", basis.vectors, means)
    scatter = einsum("krm,kma->kra", basis.gain, modes**2) / (basis.runs - 1) + 1e-30
    evidence = (jnp.log(basis.gain).sum(axis=2)[..., None] - (basis.runs - 1) * jnp.log(scatter)) / 2
    evidence += log_prior[..., None]
    weight = jnp.exp(evidence - evidence.max(axis=(0, 1), keepdims=True))
    weight /= weight.sum(axis=(0, 1), keepdims=True)

    offsets = einsum("kim,kma->ia", basis.vectors, einsum("kra,krm->kma", weight, basis.gain) * modes)
    size = (weight * scatter).sum(axis=(0, 1)) * basis.runs / ((offsets**2).sum(axis=0) + 1e-30)
    # The ratios of one kernel give nearly the same curve, so only the kernels' disagreement is counted.
    share = weight.sum(axis=1)
    slopes = einsum("kra,krm->kma", weight * _RATIOS[None, :, None], basis.gain) * modes
    each = einsum("kpm,kma->kpa", basis.reach, slopes / jnp.maximum(share, 1e-200)[:, None])
    mean = (share[:, None] * each).sum(axis=0)
    variance = einsum("kra,krp->pa", weight * scatter, basis.variance) + (
        share[:, None] * (each - mean[None]) ** 2
    ).sum(axis=0)
    return Curves(mean, variance, offsets * jnp.sqrt(size)[None])


def _kernels(left: Array, right: Array) -> Float[Array, "kernel left right"]:
    apart = jnp.sqrt(((left[:, None] - right[None]) ** 2).sum(axis=2))[None] / _LENGTHS[:, None, None]
    smooth = (1 + 5**0.5 * apart + 5 / 3 * apart**2) * jnp.exp(-(5**0.5) * apart)
    rough = (1 + 3**0.5 * apart) * jnp.exp(-(3**0.5) * apart)
    line = _LINE[:, None, None]
    return jnp.where(line > 0, rough + line * matmul(left, right.T)[None], smooth)
