"""Tables of results as text, for pages and for the terminal alike."""

from typing import Any

import numpy as np
import pandas as pd

from cdms_jax.evaluation.metrics import median
from cdms_jax.evaluation.training import PART_NAMES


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


def rmse_table(metrics: dict[str, Any]) -> pd.DataFrame:
    rows = []
    for part, values in metrics["rmse_mm"].items():
        if finite := [value for value in values if value is not None]:
            rows.append(
                (PART_NAMES[part], median(values), *((min(finite), max(finite)) if len(finite) > 1 else (np.nan,) * 2))
            )
    if metrics["inner_rmse_mm"] is not None:
        rows.append(("training positions, left out in turn", metrics["inner_rmse_mm"], np.nan, np.nan))
    return pd.DataFrame(rows, columns=["events", "RMSE (mm)", "best seed", "worst seed"]).dropna(axis=1, how="all")
