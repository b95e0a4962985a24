"""The small table that gives each trace file its source position and start time."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from cdms_jax.errors import CdmsError, blame, listed, require
from cdms_jax.features import TARGETS
from cdms_jax.io.tables.read import TableSettings, numbers_in, read_whole


def read_labels(path: Path, files: Sequence[Path]) -> list[dict[str, float]]:
    """Each file's labels. A row names its file by any trailing part of the path."""
    table = read_whole(path, TableSettings())
    with blame(path):
        if "position" in (lower := {name.lower(): name for name in table}) and "y" not in table:
            table = table.rename(columns={lower["position"]: "y"})
        names = [name for name in TARGETS if name in table]
        require("file" in table and names, f"needs the columns file and y (or x, z, radius), but has {listed(table)}.")
        for name in names:
            table[name] = numbers_in(table[name])
        if "time" in table:
            table["time"], names = _seconds(table["time"]), [*names, "time"]
        entries = [Path(os.path.normpath(str(entry).strip().replace("\\", "/"))) for entry in table["file"]]
        return [_row_for(file, entries, table[names], path.parent) for file in files]


def _row_for(file: Path, entries: list[Path], labels: pd.DataFrame, folder: Path) -> dict[str, float]:
    whole = Path(os.path.abspath(file))  # noqa: PTH100  (resolving would lose a link's own name)
    named = [row for row, entry in enumerate(entries) if entry.name == whole.name]
    exact = [row for row in named if (folder / entries[row]).resolve() == whole.resolve()]
    rows = exact or [row for row in named if whole.parts[-len(entries[row].parts) :] == entries[row].parts]
    require(rows, f"has no row for {file}.")
    require(len(rows) == 1, f"has {len(rows)} rows for {file}.")
    values = labels.iloc[rows[0]]
    require(np.isfinite(values.drop("time", errors="ignore")).all(), f"gives no position for {file}.")
    return {str(name): float(value) for name, value in values.items()}


def _seconds(times: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(times):
        return times.astype(float)
    try:
        return (pd.to_datetime(times, format="ISO8601", utc=True) - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    except ValueError as error:
        raise CdmsError("its times must be seconds, or dates such as 2024-04-17 13:05.") from error
