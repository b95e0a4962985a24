"""Numbers as people and programs write them, with NaN for whatever marks a missing one."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cdms_jax.errors import CdmsError

MISSING_MARK = -999999.0
_NO_VALUE = pa.array(["", "na", "n/a", "#n/a", "null", "none", "#num!", "#value!", "#div/0!"])


def as_numbers(name: str, values: pa.ChunkedArray) -> np.ndarray:
    try:
        numbers = values.cast(pa.float64(), safe=False)
    except pa.ArrowInvalid:
        text = pc.utf8_lower(pc.utf8_trim(values, ' \t"\u00a0'))
        text = pc.replace_substring(pc.replace_substring(text, ",", "."), "−", "-")
        try:
            numbers = pc.if_else(pc.is_in(text, _NO_VALUE.cast(text.type)), None, text).cast(pa.float64())
        except pa.ArrowInvalid as error:
            found = re.search(r"'.{0,40}?'", str(error))
            raise CdmsError(f"the column {name} holds {found[0] if found else 'text'}, which is no number.") from error
    result = numbers.to_numpy()
    marked = is_marked(result)
    return np.where(marked, np.nan, result) if marked.any() else result


def is_marked(values: np.ndarray) -> np.ndarray:
    """Saved with few digits, the mark becomes −1e6."""
    return (values == MISSING_MARK) | (values == -1e6)


def as_numbers_if_all_are(column: pd.Series) -> pd.Series:
    """Identifiers such as 007 stay text."""
    text = pc.utf8_trim_whitespace(pa.chunked_array([pa.array(column.astype("string"))]))
    if pc.any(pc.match_substring_regex(text, r"^0[\dxX]")).as_py():
        return column
    with suppress(pa.ArrowInvalid):
        return pd.Series(text.cast(pa.int64()).to_numpy(), column.index)
    with suppress(CdmsError):
        numbers = as_numbers("", text)
        if np.isfinite(numbers).any() and not (np.abs(numbers) > 2**53).any():
            return pd.Series(numbers, column.index)
    return column
