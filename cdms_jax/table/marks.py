"""The columns `flags` and `cuts`: reasons joined by |, and empty for a good row."""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from cdms_jax.table.physics import impossible_rows, overlong_rows


def marks_in(table: pd.DataFrame, name: str) -> np.ndarray:
    """A new array of a column's text. A column that other programs read back as NaN is empty."""
    marks = np.full(len(table), "", object)
    if name in table:
        column = table[name]
        marked = (column.notna() & ~column.isin(("", 0))).to_numpy()
        marks[marked] = column[marked].astype(str).str.strip().to_numpy()
    return marks


def add(marks: np.ndarray, rows: Bool[np.ndarray, " event"], reason: str) -> None:
    if rows.any():
        marks[rows] = np.where(marks[rows] == "", reason, marks[rows] + f"|{reason}")


def row_flags(table: pd.DataFrame, x: Float[np.ndarray, "event feature"], reference: str | None) -> np.ndarray:
    """Why each row cannot be used: its extraction's flags, or else what is wrong with its numbers."""
    flags = marks_in(table, "flags")
    sound = flags == ""
    for reason, rows in (
        ("missing_value", ~np.isfinite(x).all(axis=1)),
        ("impossible_time", overlong_rows(table, reference)),
        ("out_of_order", impossible_rows(table, reference)),
    ):
        add(flags, sound & rows, reason)
        sound &= ~rows
    return flags
