"""The small table that gives each file, series or event its source position and start time."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from cdms_jax.detector import is_random, is_test_signal
from cdms_jax.errors import CdmsError, blame, listed, require
from cdms_jax.features import TARGETS
from cdms_jax.io.label_names import label_name, require_named_coordinates
from cdms_jax.io.paths import PathLike, as_path
from cdms_jax.io.tables.read import TableSettings, read_whole, tidy_frame

type LabelsInput = PathLike | pd.DataFrame

EVENT_KEYS = ("event_number", "event")
_SPREADSHEET_DAYS = (36526, 73051)  # the years 2000 to 2099
_YEARS = (1970, 2200)  # a time of day such as 0900 would pass for a year
_MOST_DAYS = 200  # that a scan takes; none is over in as many seconds
_COORDINATE = re.compile(r"(?<![a-z])([xyz](pos|position)?|radius)(?![a-z])")  # as a word of a column's name


class Labels:
    """A row names its file by any trailing part of the path, or its series by number."""

    def __init__(self, given: LabelsInput) -> None:
        is_frame = isinstance(given, pd.DataFrame)
        self.name = "The labels" if is_frame else str(given)
        self._folder = Path() if is_frame else as_path(given).parent
        table = given if is_frame else read_whole(as_path(given), TableSettings())
        with blame(self.name):
            self.table = _tidied(table)
        self.values = self.table[[name for name in (*TARGETS, "time") if name in self.table]]
        self._by_name: dict[str, dict[Path, list[int]]] = defaultdict(lambda: defaultdict(list))
        for row, text in enumerate(self.table.get("file", ())):
            if pd.notna(text) and str(text).strip():
                entry = Path(os.path.normpath(str(text).strip().replace("\\", "/")))
                self._by_name[_parts(entry)[-1]][entry].append(row)

    def rows_of_files(self, files: Sequence[Path]) -> list[list[int]]:
        """Each file's rows, which may be none."""
        found = [self._rows_of(file) for file in files]
        takers: dict[int, Path] = {}
        for file, rows in zip(files, found, strict=True):
            taker = takers.setdefault(rows[0], file) if rows else file
            require(
                taker == file,
                f"{self.name}: one row fits both {taker} and {file}. Give each a row, with its folder in the name.",
            )
        return found

    def rows_of_series(self, series: float) -> list[int]:
        return np.flatnonzero(self.table["series"] == series).tolist() if "series" in self.table else []

    def only(self, rows: list[int], what: object) -> dict[str, float]:
        """The labels of a file or a series, which must have one row."""
        self.require_rows(rows, what)
        values = self.values.iloc[rows]
        positions = values.drop(columns="time", errors="ignore")
        agree = len(positions.drop_duplicates()) == 1
        require(agree, f"{self.name}: has {len(rows)} rows for {what}, with different positions.")
        require(np.isfinite(positions).all(axis=None), f"{self.name}: gives no position for {what}.")
        return {str(name): float(value) for name, value in values.min().items()}

    def require_rows(self, rows: list[int], what: object) -> None:
        if not rows:
            series = (f"{number:.0f}" for number in self.table.get("series", ()) if np.isfinite(number))
            files = (entry for named in self._by_name.values() for entry in named)
            names = listed(dict.fromkeys([*files, *series]), 3)
            raise CdmsError(f"{self.name}: has no row for {what}. Its rows are for {names or 'nothing'}.")

    def _rows_of(self, file: Path) -> list[int]:
        whole = Path(os.path.abspath(file))  # noqa: PTH100  (resolving would lose a link's own name)
        named = self._by_name.get(_parts(whole)[-1], {})
        exact = [entry for entry in named if (self._folder / entry).resolve() == whole.resolve()]
        entries = exact or [entry for entry in named if _parts(whole)[-len(entry.parts) :] == _parts(entry)]
        return [row for entry in entries for row in named[entry]]


def without_positions(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Randoms and test signals do not come from the source."""
    if "trigger_type" not in columns:
        return columns
    aside = is_random(columns["trigger_type"]) | is_test_signal(columns["trigger_type"])
    return columns | {name: np.where(aside, np.nan, columns[name]) for name in TARGETS if name in columns}


def series_numbers(series: pd.Series) -> np.ndarray:
    """File names write the series 51230216125838 as 51230216_125838."""
    if not pd.api.types.is_numeric_dtype(series):
        series = pd.to_numeric(series.astype("string").str.replace(r"[\s_IDT]", "", regex=True), errors="coerce")
    return series.to_numpy(float, na_value=np.nan)


def _parts(path: Path) -> list[str]:
    """macOS stores an accent apart from its letter."""
    return [unicodedata.normalize("NFC", part) for part in path.parts] or [""]


def _tidied(table: pd.DataFrame) -> pd.DataFrame:
    table = tidy_frame(table).reset_index(drop=True)
    renamed = {name: label_name(name) for name in table if label_name(name) not in table}
    others = [name for name in table.select_dtypes("number") if label_name(name) not in TARGETS]
    table = tidy_frame(table.rename(columns=renamed))
    table = _without_empty(table, (*TARGETS, *EVENT_KEYS))
    if "y" in table and any(ours == "y" and name.strip().lower() == "position" for name, ours in renamed.items()):
        _require_millimetres(table["y"], others)
    require(
        {"file", "series", *EVENT_KEYS} & set(table) and set(TARGETS) & set(table),
        f"needs the columns file (or series) and y (or x, z, radius), but has {listed(table)}.",
    )
    require_named_coordinates(table)
    if "series" in table:
        table["series"] = series_numbers(table["series"])
    if "time" in table:
        table["time"] = _seconds(table["time"])
    return table.drop(columns="time") if "time" in table and table["time"].isna().all() else table


def _without_empty(table: pd.DataFrame, names: tuple[str, ...]) -> pd.DataFrame:
    """A logbook's form may have columns that nobody filled in."""
    cells = table.filter(names)
    return table.drop(columns=cells.columns[(cells.isna() | cells.eq("")).all()])


def _require_millimetres(positions: pd.Series, others: list[str]) -> None:
    """A column called position may as well number the positions."""
    advice = "Give the name y to the column that holds the source's position in mm."
    rivals = [name for name in others if _COORDINATE.search(name.lower())]
    require(not rivals, f"has both position and {listed(rivals)}. {advice}")
    values = np.unique(positions.dropna())
    counts_up = len(values) > 2 and values[0] in (0, 1) and (np.diff(values) == 1).all()
    require(not counts_up, f"its column position looks like a running number. {advice}")


def _seconds(times: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(times):
        in_days = times.dropna().between(*_SPREADSHEET_DAYS).all() and times.max() - times.min() < _MOST_DAYS
        require(
            not in_days,
            f"has the time {times.max()}, which looks like a spreadsheet's count of days. "
            "Give seconds since 1970, or dates such as 2024-04-17 13:05.",
        )
        return times.astype(float)
    text = times.astype("string").str.strip().replace("", None)
    dates = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
    if len(unread := text[~dates.dt.year.between(*_YEARS) & text.notna()]):
        raise CdmsError(f"has the time {unread.iloc[0]!r}. Times must be seconds, or dates such as 2024-04-17 13:05.")
    return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
