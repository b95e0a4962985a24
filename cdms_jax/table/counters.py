"""The columns that count a table's events or give their times, as numbers."""

import numpy as np
import pandas as pd
from jaxtyping import Float

EARLIEST_DATE_S = 1e8  # smaller times count from some file's start, and name no moment


def numbers(table: pd.DataFrame, name: str) -> Float[np.ndarray, " row"] | None:
    """A counter, or `time` in seconds; NaN where a row has no number. None if no row has one."""
    if name not in table:
        return None
    values = table[name]
    if not pd.api.types.is_numeric_dtype(values):
        values = _seconds(values) if name == "time" else pd.to_numeric(values, errors="coerce")
    found = values.to_numpy(float, na_value=np.nan)
    known = np.isfinite(found)
    return np.where(known, found, np.nan) if known.any() else None


def _seconds(times: pd.Series) -> pd.Series:
    """From durations, from dates, or from seconds that are held as text."""
    if pd.api.types.is_timedelta64_dtype(times):
        return times.dt.total_seconds()
    if not pd.api.types.is_datetime64_any_dtype(times):
        seconds = pd.to_numeric(times, errors="coerce")
        if 2 * seconds.count() > times.count():
            return seconds
    moments = pd.to_datetime(times, errors="coerce", utc=True, format="ISO8601")
    return (moments - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
