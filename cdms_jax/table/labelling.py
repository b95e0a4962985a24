"""Giving a table's rows their source positions."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from cdms_jax.errors import require
from cdms_jax.io.label_names import label_name
from cdms_jax.io.labels import EVENT_KEYS, Labels, LabelsInput, series_numbers, without_positions
from cdms_jax.table.counters import numbers


def labelled(table: pd.DataFrame, labels: LabelsInput | None) -> pd.DataFrame:
    """A tidy table, by its columns `file` or `series`. Labels beat a table's positions, but not its times."""
    if labels is None:
        return table
    return _with_labels(table, Labels(labels), [], "this table, which needs a column file or series")


def labelled_files(parts: Mapping[Path, pd.DataFrame], labels: Labels) -> dict[Path, pd.DataFrame]:
    """Here a row may also name a table's own file."""
    found = list(zip(parts.items(), labels.rows_of_files(list(parts)), strict=True))
    named_inside = (file for (_, part), rows in found if not rows for file in _by_file(_keys(part)))
    labels.rows_of_files([Path(file) for file in named_inside])  # refuses a row that fits files of two tables
    return {path: _with_labels(part, labels, rows, path) for (path, part), rows in found}


def _with_labels(table: pd.DataFrame, labels: Labels, own_rows: list[int], name: object) -> pd.DataFrame:
    keys = _keys(table)
    event_key = next((key for key in EVENT_KEYS if key in labels.table), None)
    values = np.full((len(table), labels.values.shape[1]), np.nan)
    for what, events, rows in _groups(keys, labels, own_rows, name):
        if event_key:
            values[events] = _of_events(keys, events, labels, rows, event_key, what)
        else:
            values[events] = list(labels.only(rows, what).values())
    columns = dict(zip(labels.values.columns, values.T, strict=True))
    if "time" in table:
        columns.pop("time", None)
    if (trigger_type := numbers(table, "trigger_type")) is not None:
        columns = without_positions(columns | {"trigger_type": trigger_type})
        del columns["trigger_type"]
    return table.assign(**columns)


def _groups(
    table: pd.DataFrame, labels: Labels, own_rows: list[int], name: object
) -> list[tuple[object, np.ndarray, list[int]]]:
    """Each file or series: its name, its rows in the table, and its rows in the labels."""
    everything = np.arange(len(table))
    if own_rows or not {"file", "series"} & set(labels.table):
        return [(name, everything, own_rows or list(range(len(labels.table))))]
    by_file = _by_file(table)
    of_files = list(zip(by_file, by_file.values(), labels.rows_of_files(list(map(Path, by_file))), strict=True))
    if "series" not in table or "series" not in labels.table:
        return [*of_files] or [(name, everything, [])]
    series = series_numbers(table["series"]).copy()
    of_files = [(file, events, rows) for file, events, rows in of_files if rows or np.isnan(series[events]).all()]
    for _, events, _ in of_files:  # a file's own row beats that of its series
        series[events] = np.nan
    by_series = table.groupby(series).indices
    of_series = [(f"the series {one:.0f}", events, labels.rows_of_series(one)) for one, events in by_series.items()]
    return [*of_files, *of_series] or [(name, everything, [])]


def _keys(table: pd.DataFrame) -> pd.DataFrame:
    return table.rename(columns={column: label_name(column) for column in table if label_name(column) not in table})


def _by_file(table: pd.DataFrame) -> dict[str, np.ndarray]:
    groups = table.groupby(table["file"], observed=True).indices if "file" in table else {}
    return {str(file): events for file, events in groups.items()}


def _of_events(
    table: pd.DataFrame, events: np.ndarray, labels: Labels, rows: list[int], key: str, what: object
) -> np.ndarray:
    """An event without a row has no position."""
    labels.require_rows(rows, what)
    require(key in table or key == "event", f"{labels.name}: goes by {key}, which is no column of {what}.")
    numbers = table[key].to_numpy()[events] if key in table else events
    values = labels.values.iloc[rows].set_axis(labels.table[key].iloc[rows])
    require(values.index.is_unique, f"{labels.name}: has several rows for one {key} of {what}.")
    require(
        pd.Index(numbers).dropna().is_unique,
        f"{labels.name}: goes by {key}, which repeats in {what}. Add a column file or series.",
    )
    is_one_row_a_file = len(rows) == 1 and bool({"file", "series"} & set(labels.table))
    require(
        not is_one_row_a_file or values.index.isin(numbers).any(),
        f"{labels.name}: its column {key} names no event of {what}. Without that column, a row labels them all.",
    )
    return values.reindex(numbers).to_numpy()
