"""How well a cut on the predicted radius keeps inner events and rejects outer ones."""

import numpy as np
import pandas as pd

from cdms_jax.errors import listed, require
from cdms_jax.table.positions import find_positions

_RESAMPLES = 1000
_ONE_SIGMA = (0.1587, 0.8413)


def fiducial_curve(predictions: pd.DataFrame, radius_mm: float) -> pd.DataFrame:
    """Against the cut: the share of events truly inside `radius_mm` that it keeps, and of those outside.

    Only held-out events count. The 68 % intervals join Wilson's, for the number of events, with a
    bootstrap over positions, whose offsets move all their events together.
    """
    require(radius_mm > 0, f"The fiducial radius must be above zero, not {radius_mm}.")
    plane = (
        ["radius"]
        if "radius" in predictions and "radius_pred" in predictions
        else [name for name in "xy" if f"{name}_pred" in predictions]
    )
    require(plane, "A fiducial cut needs a model of the radius, or of x and y.")
    events = predictions[predictions["split"] == "held_out"].dropna(subset=[f"{name}_pred" for name in plane])
    # A coordinate that the scan held fixed still counts towards the radius.
    fixed = [name for name in "xy" if name in events and name not in plane and plane != ["radius"]]
    true, guess = (
        np.linalg.norm(events[[f"{name}{suffix}" for name in plane] + fixed].to_numpy(float), axis=1)
        for suffix in ("", "_pred")
    )
    inner = true <= radius_mm
    require(
        inner.any() and not inner.all(),
        f"The held-out events must lie on both sides of {radius_mm:g} mm, "
        f"but have radii of {listed(np.unique(true.round(2)), 8) or 'none'}. "
        "Train with split=leave_one_out.",
    )
    runs = find_positions(events[plane].to_numpy(float)).numbers
    cuts = np.unique(np.append(radius_mm + np.arange(-10, 10.1, 0.25), radius_mm).clip(0))
    curve = {"cut_mm": cuts}
    for name, side in (("kept", inner), ("leaked", ~inner)):
        groups = [np.sort(guess[side & (runs == run)]) for run in np.unique(runs[side])]
        passed, total = (
            np.array([np.searchsorted(group, cuts, "right") for group in groups]),
            np.array([len(group) for group in groups]),
        )
        share = passed.sum(axis=0) / total.sum()
        draws = np.random.default_rng(0).multinomial(len(groups), np.full(len(groups), 1 / len(groups)), _RESAMPLES)
        resampled = np.quantile(draws @ passed / (draws @ total)[:, None], _ONE_SIGMA, axis=0)
        count = total.sum()
        wilson = (count * share + 0.5 + np.array([[-1], [1]]) * np.sqrt(count * share * (1 - share) + 0.25)) / (
            count + 1
        )
        below, above = np.hypot(resampled - share, wilson - share)
        curve |= {name: share, f"{name}_low": (share - below).clip(0), f"{name}_high": (share + above).clip(max=1)}
    return pd.DataFrame(curve)
