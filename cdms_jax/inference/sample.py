"""A random sample of each run in a stream of tables, in bounded memory."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from cdms_jax.table.marks import Marks

_EVENTS = 500
MOST_RUNS = 200  # any further ones count as one


def run_names(table: pd.DataFrame) -> pd.Series:
    """The series or file that each row came from, or one name for all."""
    name = next((name for name in ("series", "file") if name in table), None)
    return table[name].astype(str).fillna("") if name else pd.Series("", table.index)


class RunSamples:
    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._rows = 0
        self._lots: dict[Hashable, np.ndarray] = {}  # the lowest lots so far win
        self.samples: dict[Hashable, pd.DataFrame] = {}  # indexed by the rows' numbers in the stream

    def add(self, table: pd.DataFrame) -> None:
        table = table.set_axis(self._rows + np.arange(len(table)))
        self._rows += len(table)
        lots = np.where(Marks.of(table).clean, self._random.random(len(table)), np.inf)
        for name, rows in table.groupby(run_names(table), sort=False).indices.items():
            name = name if name in self.samples or len(self.samples) < MOST_RUNS else None
            rows = rows[np.argsort(lots[rows])[:_EVENTS]]
            rows = rows[np.isfinite(lots[rows])]
            if len(rows):
                self._merge(name, table.iloc[rows], lots[rows])

    def _merge(self, name: Hashable, rows: pd.DataFrame, lots: np.ndarray) -> None:
        if name in self.samples:
            rows = pd.concat([self.samples[name], rows])
            lots = np.concatenate([self._lots[name], lots])
        winners = np.argsort(lots)[:_EVENTS]
        self.samples[name] = rows.iloc[winners]
        self._lots[name] = lots[winners]
