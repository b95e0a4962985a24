"""What a cut on the predicted radius keeps and lets in, of events that are uniform over the crystal.

At each true radius, events are given the radial errors of the unseen positions near it. Resampling then varies
what the scan leaves open: which positions it happened to have, the offsets of the new run, and how events beyond
the scan are pulled inward.
"""

from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from cdms_jax.errors import listed, require
from cdms_jax.evaluation.trials import Trials

FIDUCIAL_MM = 35.0  # the default cut
WIDEST_SIGMA_MM = 10.0  # an event that is less certain than this is not placed, and fails the cut
_STEP_MM = 0.25
_LARGEST_ERROR_MM = 30.0
_NEIGHBOURHOOD_MM = 4.0
_NEAR_THE_CUT_MM = 10.0
_FEWEST_POSITIONS_NEAR = 3
_WIDEST_GAP_DEGREES = 150.0
_MOST_RINGS = 48
_RESAMPLES = 200
_INTERVAL = (0.025, 0.975)
_COMMON_OFFSET = 0.7  # a new run's common radial offset, beside the scatter of single positions' offsets


class Plane(NamedTuple):
    """How a model's targets give the distance from the crystal's axis."""

    columns: list[int]
    across_mm: float
    crystal_mm: float  # its radius
    is_line: bool  # whether the model gives only one of x and y

    def radius(self, position: Float[np.ndarray, "event target"]) -> Float[np.ndarray, " event"]:
        return np.hypot(np.linalg.norm(position[:, self.columns], axis=1), self.across_mm)

    def placed_radius(
        self, position: Float[np.ndarray, "event target"], sigma: Float[np.ndarray, "event target"]
    ) -> Float[np.ndarray, " event"]:
        """Infinite for an event that cannot be placed, so that it fails every cut."""
        certain = (sigma[:, self.columns] <= WIDEST_SIGMA_MM).all(axis=1)
        return np.where(certain, np.nan_to_num(self.radius(position), nan=np.inf), np.inf)


class _Rings(NamedTuple):
    """The unseen positions, or rings of several where they are many."""

    radius: Float[np.ndarray, " ring"]
    below: Float[np.ndarray, "ring error"]  # the share of events whose radial error is at most each of `_ERRORS`
    events: Float[np.ndarray, " ring"]
    offset_mm: float  # the scatter of single positions' mean errors


_ERRORS = np.arange(-_LARGEST_ERROR_MM, _LARGEST_ERROR_MM + _STEP_MM / 2, _STEP_MM)


def plane_of(targets: tuple[str, ...], trials: Trials, crystal_mm: float) -> Plane:
    columns = [index for index, name in enumerate(targets) if name != "z"]
    require(
        columns and np.isfinite(trials.across_mm),
        f"A fiducial cut needs the radius, and this model gives only {listed(targets)} of a scan that moved in other "
        "directions too. Train with target=[x,y] or target=radius.",
    )
    return Plane(columns, float(trials.across_mm), crystal_mm, is_line=len(set(targets) & {"x", "y"}) == 1)


def fiducial_curve(trials: Trials, plane: Plane, radius_mm: float) -> pd.DataFrame:
    """Against the cut, at the scan's energy: the shares of events truly inside `radius_mm` and outside that pass."""
    _require_coverage(trials, plane, radius_mm)
    cuts = np.unique(np.append(radius_mm + np.arange(-10, 10.1, _STEP_MM), radius_mm).clip(0))
    return pd.DataFrame({"cut_mm": cuts, **_shares(_rings(trials, plane, 0), plane, radius_mm, cuts)})


def against_energy(trials: Trials, plane: Plane, radius_mm: float) -> pd.DataFrame:
    """The same for a cut at `radius_mm`, at each energy that was tried."""
    _require_coverage(trials, plane, radius_mm)
    cut = np.array([radius_mm])
    levels = [_shares(_rings(trials, plane, level), plane, radius_mm, cut) for level in range(len(trials.energy_kev))]
    table = pd.concat(map(pd.DataFrame, levels), ignore_index=True)
    table.insert(0, "energy_kev", trials.energy_kev)
    return table.sort_values("energy_kev", ignore_index=True)


def require_radius(plane: Plane, radius_mm: float) -> None:
    require(
        isinstance(radius_mm, Real) and 0 < radius_mm < plane.crystal_mm,
        f"The fiducial radius must be a number between 0 and {plane.crystal_mm:g} mm, not {radius_mm!r}.",
    )


def _require_coverage(trials: Trials, plane: Plane, radius_mm: float) -> None:
    require_radius(plane, radius_mm)
    radii = pd.Series(plane.radius(trials.truth)).groupby(trials.runs).mean().to_numpy()
    near = radii[np.abs(radii - radius_mm) <= _NEAR_THE_CUT_MM]
    require(
        len(near) >= _FEWEST_POSITIONS_NEAR and near.min() <= radius_mm < near.max(),
        f"The scan cannot tell what a cut at {radius_mm:g} mm does. That needs {_FEWEST_POSITIONS_NEAR} positions "
        f"that were left out, within {_NEAR_THE_CUT_MM:g} mm of it and on both sides, but they have radii of "
        f"{listed(np.unique(radii.round(1)), 12) or 'none'}.",
    )
    _require_centred(trials, plane, radii)


def _require_centred(trials: Trials, plane: Plane, radii: Float[np.ndarray, " position"]) -> None:
    require(
        radii.max() <= plane.crystal_mm + _NEAR_THE_CUT_MM,
        f"The scan reaches a radius of {radii.max():.0f} mm, in a crystal of {plane.crystal_mm:g}. A fiducial cut "
        "needs positions that count from the crystal's axis, and its size in training's crystal_radius_mm.",
    )
    positions = pd.DataFrame(trials.truth).groupby(trials.runs).mean().to_numpy()
    gap = _widest_gap(positions[:, plane.columns])
    require(
        gap <= _WIDEST_GAP_DEGREES,
        f"The scan cannot tell what a cut does over the whole face: it leaves out a sector of {gap:.0f} degrees.",
    )


def _widest_gap(points: Float[np.ndarray, "position coordinate"]) -> float:
    """Between the directions of a face's positions, in degrees. Zero for a line, whose shares are for that line."""
    if points.shape[1] < 2 or np.linalg.eigvalsh(np.cov(points.T))[0] < _NEIGHBOURHOOD_MM**2:
        return 0.0
    x, y = points[np.linalg.norm(points, axis=1) > _NEIGHBOURHOOD_MM].T
    angles = np.sort(np.degrees(np.arctan2(y, x)))
    return float(np.diff(angles, append=angles[0] + 360).max())


def _rings(trials: Trials, plane: Plane, level: int) -> _Rings:
    true = plane.radius(trials.truth)
    errors = plane.placed_radius(trials.position[level], trials.sigma[level]) - true
    events = pd.DataFrame({"true": true, "error": np.where(np.isfinite(errors), errors, np.nan)})
    positions = events.groupby(trials.runs).mean().sort_values("true")
    ring_of = pd.Series(np.arange(len(positions)) * min(len(positions), _MOST_RINGS) // len(positions), positions.index)
    members = list(events.groupby(ring_of[trials.runs].to_numpy()).indices.values())
    steps = np.diff(positions["error"].dropna())  # between neighbours in radius, which leaves out the trend
    return _Rings(
        radius=np.array([true[rows].mean() for rows in members]),
        below=np.array([np.searchsorted(np.sort(errors[rows]), _ERRORS, "right") / len(rows) for rows in members]),
        events=np.array([len(rows) for rows in members], float),
        offset_mm=float(np.sqrt(np.mean(steps**2) / 2)) if len(steps) else 0.0,
    )


def _shares(rings: _Rings, plane: Plane, radius_mm: float, cuts: np.ndarray) -> dict[str, np.ndarray]:
    radii = np.arange(_STEP_MM / 2, plane.crystal_mm, _STEP_MM)
    random = np.random.default_rng(0)
    passing = _passing(rings, radii, cuts, np.ones(len(rings.radius)), shift_mm=0.0, pull=0.25)
    resampled = np.array(
        [
            _passing(
                rings,
                radii,
                cuts,
                random.exponential(size=len(rings.radius)),
                shift_mm=random.normal(0, _COMMON_OFFSET * rings.offset_mm),
                pull=random.uniform(-0.25, 1),
            )
            for _ in range(_RESAMPLES)
        ]
    )
    shares = {}
    for name, side in (("kept", radii <= radius_mm), ("leaked", radii > radius_mm)):
        share = _over_area(passing, radii, side)
        low, high = np.quantile(_over_area(resampled, radii, side), _INTERVAL, axis=0)
        events = rings.events[(rings.radius <= radius_mm) == side[0]].sum()
        counting = 2 * np.sqrt(share * (1 - share) / events) + 1 / events
        shares[name] = share
        shares[f"{name}_low"] = (share - np.hypot(np.maximum(share - low, 0), counting)).clip(0, 1)
        shares[f"{name}_high"] = (share + np.hypot(np.maximum(high - share, 0), counting)).clip(0, 1)
    return shares


def _passing(
    rings: _Rings, radii: np.ndarray, cuts: np.ndarray, weights: np.ndarray, *, shift_mm: float, pull: float
) -> Float[np.ndarray, "cut radius"]:
    """The share of events at each true radius that pass each cut. Beyond the scan, events lose the share `pull`
    of their distance from it.
    """
    apart = ((radii[:, None] - rings.radius) / _NEIGHBOURHOOD_MM) ** 2
    nearness = weights * np.exp((apart.min(axis=1, keepdims=True) - apart) / 2)
    below = nearness / nearness.sum(axis=1, keepdims=True) @ rings.below
    seeming = radii + shift_mm - pull * np.maximum(radii - rings.radius.max(), 0)
    places = np.rint((cuts[:, None] - seeming + _LARGEST_ERROR_MM) / _STEP_MM).astype(int)
    return below[np.arange(len(radii)), places.clip(0, len(_ERRORS) - 1)]


def _over_area(passing: np.ndarray, radii: np.ndarray, side: Bool[np.ndarray, " radius"]) -> np.ndarray:
    area = radii * side
    return passing @ area / max(area.sum(), 1e-12)
