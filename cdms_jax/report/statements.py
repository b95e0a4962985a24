"""What a run's numbers mean, in words, for pages and for the terminal alike."""

from collections import Counter
from typing import Any

import numpy as np

from cdms_jax.errors import listed
from cdms_jax.evaluation.intervals import LEVEL, Interval, interval_of, leaves_each_out
from cdms_jax.evaluation.ranking import SCORES, Ranking
from cdms_jax.evaluation.splits import label
from cdms_jax.features import tally
from cdms_jax.report.cells import interval_text

_TOLERATED_FACTOR = 1.25  # error bars this near the errors' size are called right


def headline(metrics: dict[str, Any]) -> str:
    """The one figure to quote: the error at positions left out in turn, or else the nearest to it that there is."""
    positions = metrics["positions"]
    held = sum(position["held_out"] for position in positions)
    if leaves_each_out(metrics):
        part = "held_out"
        where = f"over all {held} positions, each left out of the fit in turn"
    elif metrics["inner_rmse_mm"] is not None:
        part = "inner"
        where = f"over the {len(positions) - held} training positions, left out of the fit in turn"
    elif held:
        part = "held_out"
        where = f"at the {held} held-out position{'s' * (held > 1)} alone"
    else:
        validation = interval_text(interval_of(metrics, "validation"))
        return f"No position was left out, so the error at a new one is unknown. On validation events: {validation} mm."
    interval = interval_of(metrics, part)
    text = f"Error at a new position: {interval_text(interval, unit=' mm')}. This is the RMSE {where}"
    return text + (f", with its {LEVEL:.0%} interval." if np.isfinite(interval.low) else ".")


def what_it_saw(metrics: dict[str, Any], features: int) -> str:
    positions = metrics["positions"]
    held = [label(one["position_mm"]) for one in positions if one["held_out"]]
    sentences = [f"{metrics['events']:,} events at {len(positions)} positions, {features} features."]
    if held and not leaves_each_out(metrics):
        sentences.append(f"Held out: {listed(held)} mm.")
    if (seen := len(metrics["model_saw_mm"])) < len(positions):
        sentences.append(
            f"The saved model saw the other {seen} positions only: to keep one fitted to all {len(positions)}, "
            "train with refit=true or split=leave_one_out."
        )
    elif held:
        sentences.append("The saved model saw all positions; the held-out figures come from fits that did not.")
    else:
        sentences.append("The saved model saw all positions.")
    if left_out := metrics["rows_left_out"]:
        sentences.append(f"Rows left out: {tally(Counter(left_out))}.")
    if not_placed := metrics.get("events_not_placed"):
        sentences.append(f"Events that the model could not place, and that no error counts: {not_placed:,}.")
    if diverged := metrics["diverged_seeds"]:
        sentences.append(f"Diverged and left out: seed {listed(diverged)}.")
    return " ".join(sentences)


def on_ranking(ranking: Ranking) -> str:
    return (
        f"RMSE in mm with {LEVEL:.0%} intervals, ranked by {SCORES[ranking.by]}. "
        "Differences from the baseline are paired by position."
    )


def on_error_bars(metrics: dict[str, Any], width: Interval) -> str:
    """`width` is the held-out errors' size in units of σ."""
    within = metrics["held_out_within_sigma"]
    counted = (
        f"{within['1']:.0%} of held-out events lie within one σ of the truth and {within['2']:.0%} within two; "
        f"a Gaussian has 68% and 95%. Their errors are {interval_text(width)} times σ."
    )
    if 1 / _TOLERATED_FACTOR <= width.value <= _TOLERATED_FACTOR:
        return f"The error bars are about right. {counted}"
    fault = "narrow" if width.value > 1 else "wide"
    factor = max(width.value, 1 / width.value) if width.value else np.inf
    verdict = f"The error bars are too {fault} at the held-out positions, by a factor of {factor:.1f}."
    is_chance = not (width.low > 1 or width.high < 1)
    chance = "With so few positions that can be chance." if is_chance else "Random positions would rarely give that."
    return f"{verdict} {counted} {chance} The bars are sized to hold on average over all positions."
