"""Tables of results as text, for pages and for the terminal alike."""

from typing import Any

import numpy as np
import pandas as pd

from cdms_jax.evaluation.intervals import LEVEL, Interval, interval_of, leaves_each_out
from cdms_jax.evaluation.ranking import Ranking
from cdms_jax.evaluation.training import PART_NAMES

ERROR_NAMES = {"inner": "inner", **PART_NAMES}
_FEWEST_DECIMALS = 2
_MOST_DECIMALS = 5


def as_text(table: pd.DataFrame) -> tuple[list[str], list[list[str]], list[bool]]:
    """The header, the rows, and which columns are numbers."""

    def cell(value: Any) -> str:
        if isinstance(value, float) and value.is_integer():
            return f"{value:.0f}"
        if isinstance(value, float):
            return "" if np.isnan(value) else f"{value:.3f}" if 0.01 <= abs(value) < 1e4 else f"{value:.3g}"
        return "" if value is None else str(value)

    rows = [[cell(value) for value in row] for row in table.itertuples(index=False)]
    return [str(name) for name in table], rows, [pd.api.types.is_numeric_dtype(kind) for kind in table.dtypes]


def interval_text(interval: Interval, *, signed: bool = False, unit: str = "") -> str:
    """With no more digits than the interval's width deserves."""
    if np.isnan(interval.value):
        return ""
    width = np.nan_to_num(interval.high - interval.low)
    decimals = int(np.clip(np.ceil(-np.log10(width)), _FEWEST_DECIMALS, _MOST_DECIMALS)) if width else _FEWEST_DECIMALS
    style = f"{'+' * signed}.{decimals}f"
    value, low, high = (format(number, style if abs(number) < 1e4 else ".2g") for number in interval)
    return value + unit + (f" ({low} to {high})" if np.isfinite(interval.low) else "")


def rmse_table(metrics: dict[str, Any]) -> pd.DataFrame:
    names = {**PART_NAMES, "inner": "training positions, left out in turn (inner)"}
    rows = []
    first = ("held_out", "inner") if leaves_each_out(metrics) else ("inner", "held_out")
    for part in (*first, "validation", "train"):
        if text := interval_text(interval_of(metrics, part)):
            seeds = [value for value in metrics["rmse_mm"].get(part, []) if value is not None]
            rows.append((names[part], text, f"{min(seeds):.2f} to {max(seeds):.2f}" if len(seeds) > 1 else ""))
    table = pd.DataFrame(rows, columns=["events", f"RMSE in mm ({LEVEL:.0%} interval)", "best to worst seed"])
    return table.loc[:, (table != "").any()]


def ranking_table(ranking: Ranking, part: str, others: tuple[str, ...] = ()) -> pd.DataFrame:
    """The runs' errors of one kind beside the baseline's, then any `others`."""

    def errors(part: str) -> dict[str, list[str]]:
        return {ERROR_NAMES[part]: [interval_text(interval) for interval in ranking.intervals(part)]}

    differences = ranking.differences(part)
    columns = {
        "rank": 1 + np.arange(len(differences)),
        **ranking.settings.to_dict("list"),
        **errors(part),
        "difference": [interval_text(one.interval, signed=True) for one in differences],
        "verdict": [one.verdict for one in differences],
    }
    for other in others:
        columns |= errors(other)
    table = pd.DataFrame(columns | {"run": list(ranking.metrics)})
    return table.loc[:, (table != "").any()]
