"""Many columns of a table changed at once."""

from collections.abc import Mapping
from typing import Any

import pandas as pd


def with_columns(table: pd.DataFrame, columns: Mapping[str, Any]) -> pd.DataFrame:
    """As `assign`, which warns about each new column of a table that `read_csv` gave."""
    new = pd.DataFrame({name: values for name, values in columns.items() if name not in table}, table.index)
    changed = table.assign(**{name: values for name, values in columns.items() if name in table})
    joined = pd.concat([changed, new], axis=1)
    joined.attrs = table.attrs
    return joined
