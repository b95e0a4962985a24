"""The names that people give to the columns which say what events are meant, and where the source was."""

import re

import pandas as pd

from cdms_jax.errors import require
from cdms_jax.features import TARGETS

_ALIASES = {
    "position": "y",
    "filename": "file",
    "seriesnumber": "series",
    "eventnumber": "event_number",
    "time(s)": "time",
    "time[s]": "time",
}
_MILLIMETRES = re.compile(r"[\s_]*[(\[]?\s*mm\s*[)\]]?$")
_PLACE = r"(?:source|src|stage|pos|position|coord|coordinate)"
_UNIT = r"(?:[cmuµ]?m|in|inch|inches)"
_A_COORDINATE = re.compile(rf"(?:{_PLACE}[\W_]*)*([xyz])(?:[\W_]*{_PLACE})*(?:[\W_]+(?:in\s+)?{_UNIT})?[)\]\s]*")


def label_name(name: object) -> str:
    """Ours, if the column is one of these."""
    bare = _MILLIMETRES.sub("", str(name).strip().lower())
    return bare if bare in TARGETS else _ALIASES.get(re.sub(r"[\s_]", "", bare), str(name))


def require_named_coordinates(table: pd.DataFrame) -> None:
    """A coordinate under a name such as `y (cm)` or `x_pos` would be passed over, and its positions taken for one."""
    for name in table:
        if (match := _A_COORDINATE.fullmatch(name.lower())) and match[1] not in table:
            require(
                table[name].nunique() < 2,
                f"its column {name} looks like a coordinate. Give it in mm under the name {match[1]}, or drop it.",
            )
