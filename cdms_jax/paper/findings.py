"""The study's statements, each computed from the table of results."""

import functools
from collections.abc import Iterator

import numpy as np
import pandas as pd

from cdms_jax.features import FEATURE_SETS
from cdms_jax.models import DEFAULT
from cdms_jax.paper.settings import PAPERS_EPOCHS
from cdms_jax.paper.trials import DEPTHS, EACH_LEFT_OUT, HELD_OUT, SLIP_COUNT

_CLOSE = 0.04  # a published figure within this share of ours, or inside our seeds' range, agrees

Figures = dict[tuple[str, str, str, str], float]  # under (analysis, features, model, quantity)


def findings(results: pd.DataFrame, epochs: int = PAPERS_EPOCHS) -> Iterator[str]:
    ours = results.set_index(["analysis", "features", "model", "quantity"])["ours"].to_dict()
    for statements in (_of_features, functools.partial(_of_depth, epochs=epochs), _of_each_position, _of_slips):
        yield from statements(ours)


def _verdict(holds: bool) -> str:
    return "as in the paper" if holds else "unlike the paper"


def _of_analysis(ours: Figures, analysis: str) -> dict[tuple[str, str], float]:
    """Under (model, quantity)."""
    return {key[2:]: value for key, value in ours.items() if key[0] == analysis}


def _of_features(ours: Figures) -> Iterator[str]:
    sets = {name: ours[key] for name in FEATURE_SETS if (key := ("linear", name, "ols", HELD_OUT)) in ours}
    if "full" in sets and "timing" in sets:
        worse = sets["full"] > sets["timing"]
        yield (
            f"Amplitudes {'raise' if worse else 'lower'} the held-out error of OLS, "
            f"from {sets['timing']:.2f} to {sets['full']:.2f} mm, {_verdict(worse)}."
        )
    if len(sets) > 1:
        best = min(sets, key=lambda name: sets[name])
        yield f"The {best} features do best on the held-out positions, {_verdict(best == 'timing')}."
    if "timing" in sets:
        with_pca = ours["linear", "timing", "ols with PCA", HELD_OUT]
        costs = with_pca > sets["timing"]
        yield (
            f"PCA {'costs' if costs else 'gains'} accuracy on the timing features: "
            f"{with_pca:.2f} against {sets['timing']:.2f} mm, {_verdict(costs)}."
        )


def _of_depth(ours: Figures, epochs: int) -> Iterator[str]:
    networks = _of_analysis(ours, "networks")
    depths = [networks[name, HELD_OUT] for name in DEPTHS if (name, HELD_OUT) in networks]
    if len(depths) == len(DEPTHS):
        worse = bool(np.all(np.diff(depths) > 0))
        figures = ", ".join(f"{value:.2f}" for value in depths)
        if epochs < PAPERS_EPOCHS:
            yield (
                f"Networks of 2, 5 and 10 layers have {figures} mm after {epochs} epochs. "
                f"They are not compared with the paper's, which had {PAPERS_EPOCHS}."
            )
            return
        yield (
            f"Deeper networks {'generalise' if worse else 'do not always generalise'} worse: "
            f"{figures} mm for 2, 5 and 10 layers, {_verdict(worse)}."
        )


def _of_each_position(ours: Figures) -> Iterator[str]:
    if rmse := _of_analysis(ours, "default"):
        yield _both_measures(rmse)


def _of_slips(ours: Figures) -> Iterator[str]:
    aligned = _of_analysis(ours, "clocks")
    if ("ols", HELD_OUT) in aligned:
        yield f"With the clock slips ({aligned['', SLIP_COUNT]:.0f}) taken out, {_both_measures(aligned)}"


def _both_measures(rmse: dict[tuple[str, str], float]) -> str:
    return (
        f"OLS has {rmse['ols', EACH_LEFT_OUT]:.2f} mm with each position left out in turn, "
        f"against {rmse['ols', HELD_OUT]:.2f} mm on the held-out positions. "
        f"The default model has {rmse[DEFAULT, EACH_LEFT_OUT]:.2f} and {rmse[DEFAULT, HELD_OUT]:.2f} mm."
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
