"""The study's statements, each computed from the table of results."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from cdms_jax.models import DEFAULT
from cdms_jax.paper.trials import DEPTHS

_HELD, _EACH = "held-out RMSE (mm)", "each position left out, RMSE (mm)"
_CLOSE = 0.04  # a published figure within this share of ours, or inside our seeds' range, agrees


def findings(results: pd.DataFrame) -> Iterator[str]:
    ours = results.set_index(["analysis", "features", "model", "quantity"])["ours"].to_dict()

    def verdict(holds: bool) -> str:
        return "as in the paper" if holds else "unlike the paper"

    sets = {
        name: ours[key] for name in ("reduced", "timing", "full") if (key := ("linear", name, "ols", _HELD)) in ours
    }
    if "full" in sets and "timing" in sets:
        worse = sets["full"] > sets["timing"]
        yield (
            f"Amplitudes {'raise' if worse else 'lower'} the held-out error of OLS, "
            f"from {sets['timing']:.2f} to {sets['full']:.2f} mm, {verdict(worse)}."
        )
    if len(sets) > 1:
        best = min(sets, key=lambda name: sets[name])
        yield f"The {best} features do best on the held-out positions, {verdict(best == 'timing')}."
    if "timing" in sets:
        with_pca = ours["linear", "timing", "ols with PCA", _HELD]
        costs = with_pca > sets["timing"]
        yield (
            f"PCA {'costs' if costs else 'gains'} accuracy on the timing features: "
            f"{with_pca:.2f} against {sets['timing']:.2f} mm, {verdict(costs)}."
        )
    depths = [
        value for name in DEPTHS for key, value in ours.items() if (key[0], *key[2:]) == ("networks", name, _HELD)
    ]
    if len(depths) == len(DEPTHS):
        worse = bool(np.all(np.diff(depths) > 0))
        figures = ", ".join(f"{value:.2f}" for value in depths)
        yield (
            f"Deeper networks {'generalise' if worse else 'do not always generalise'} worse: "
            f"{figures} mm for 2, 5 and 10 layers, {verdict(worse)}."
        )
    both = {key[2:]: value for key, value in ours.items() if key[0] == "default"}
    if both:
        yield (
            f"With each position left out in turn, OLS has {both['ols', _EACH]:.2f} mm, "
            f"against {both['ols', _HELD]:.2f} mm on the "
            f"held-out positions. The default model has {both[DEFAULT, _EACH]:.2f} and {both[DEFAULT, _HELD]:.2f} mm."
        )


def differences(results: pd.DataFrame) -> Iterator[str]:
    """Every published figure that ours does not match."""
    for _, row in results.dropna(subset="published").iterrows():
        close = abs(row["ours"] - row["published"]) <= _CLOSE * row["published"]
        if not close and not row["lowest"] <= row["published"] <= row["highest"]:
            seeds = f" (seeds: {row['lowest']:.4g} to {row['highest']:.4g})" if row["seeds"] > 1 else ""
            yield (
                f"{row['model']} on {row['features']}, {row['quantity']}: "
                f"ours is {row['ours']:.4g}{seeds}, the paper's {row['published']:.4g}."
            )
