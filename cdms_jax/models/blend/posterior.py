"""An event's position under a forward model.

The posterior is a mixture over the nodes. The curve is straight within each node's cell, so the answer is as
fine as the data allow, however coarse the nodes are.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cdms_jax.runtime import einsum, matmul


class Map(NamedTuple):
    """The curve at the nodes, with positions in mm."""

    nodes: Float[Array, "node target"]
    cell: Float[Array, " target"]
    log_prior: Float[Array, " node"]
    outside: Float[Array, " node"]  # the distance from the scan, in units of half its extent
    doubt: Float[Array, " node"]  # the squared error over the posterior's variance, which grows beyond the scan
    growth: Float[Array, " node"]  # the variance of a run's offset, over that at the runs that were left out
    curve: Float[Array, "node axis"]
    slope: Float[Array, "target node axis"]

    def along(self, axes: Float[Array, "axis new"]) -> Map:
        return self._replace(curve=matmul(self.curve, axes), slope=einsum("tna,ab->tnb", self.slope, axes))


class Posterior(NamedTuple):
    mean: Float[Array, "event target"]
    variance: Float[Array, "event target"]
    weight: Float[Array, "event node"]


class Opinion(NamedTuple):
    """One member's estimate. Its position is NaN for an event that it cannot read."""

    position: Float[Array, "event target"]
    variance: Float[Array, "event target"]  # as runs that were left out bore out
    noise_variance: Float[Array, "event target"]  # what a weaker event's noise adds to that


def posterior(
    chart: Map, z: Float[Array, "event axis"], precision: Float[Array, "#event axis"], lean: Float[Array, " #event"]
) -> Posterior:
    """For features on axes along which their scatter is independent. Events may share one precision.

    With a `lean`, the prior falls at that rate with the distance from the scan.
    """
    log_prior = chart.log_prior[None] - jnp.outer(lean, chart.outside)
    weighted = z * precision
    fit = matmul(weighted, chart.curve.T) - matmul(precision, chart.curve.T**2) / 2
    drive = [matmul(weighted, slope.T) - matmul(precision, (slope * chart.curve).T) for slope in chart.slope]
    covariance, log_determinant = small_inverse(information(chart.slope, precision, chart.cell))
    shift = [sum(entry * push for entry, push in zip(row, drive, strict=True)) for row in covariance]
    gain = sum(step * push for step, push in zip(shift, drive, strict=True))
    weight = jax.nn.softmax(log_prior + fit + (gain - log_determinant) / 2, axis=1)

    means, variances = [], []
    for target, step in enumerate(shift):
        place = chart.nodes[None, :, target] + step
        mean = (weight * place).sum(axis=1)
        means.append(mean)
        variances.append((weight * ((place - mean[:, None]) ** 2 + covariance[target][target])).sum(axis=1))
    return Posterior(jnp.stack(means, axis=1), jnp.stack(variances, axis=1), weight)


def information(
    slope: Float[Array, "target node axis"], precision: Float[Array, "event axis"], prior_sigma: Float[Array, " target"]
) -> list[list[Float[Array, "event node"]]]:
    """The inverse covariance of a position near each node, as rows of entries."""

    def entry(row: int, column: int) -> Array:
        data = matmul(precision, (slope[min(row, column)] * slope[max(row, column)]).T)
        return data + prior_sigma[row] ** -2 if row == column else data

    return [[entry(row, column) for column in range(len(slope))] for row in range(len(slope))]


def small_inverse(matrix: list[list[Array]]) -> tuple[list[list[Array]], Array]:
    """Inverses and log determinants of many tiny positive matrices, whose entries are arrays.

    Gauss-Jordan elimination is written out, so that it fuses. LAPACK would take one call for each matrix.
    """
    rows = [list(row) for row in matrix]
    log_determinant = jnp.zeros_like(rows[0][0])
    for index, _ in enumerate(rows):
        pivot = rows[index][index]
        log_determinant += jnp.log(pivot)
        rows[index][index] = jnp.ones_like(pivot)
        rows[index] = [entry / pivot for entry in rows[index]]
        for row in rows[:index] + rows[index + 1 :]:
            factor = row[index]
            row[index] = jnp.zeros_like(factor)
            row[:] = [entry - factor * step for entry, step in zip(row, rows[index], strict=True)]
    return rows, log_determinant
