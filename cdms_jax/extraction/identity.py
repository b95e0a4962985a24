"""The columns that say which event a row is, and what its kind of trigger makes of it."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float

from cdms_jax.detector import is_random, is_test_signal
from cdms_jax.features import IDENTITY, TARGETS
from cdms_jax.io.traces.base import PER_EVENT, whole_if_possible

Columns = dict[str, np.ndarray]


def event_columns(stated: Float[np.ndarray, "event column"], labels: Mapping[str, float]) -> Columns:
    """What the file has of PER_EVENT, and its labels. These beat a file's positions, but not its times."""
    own = {name: values for name, values in zip(PER_EVENT, stated.T, strict=True) if not np.isnan(values).all()}
    own.pop("read_out", None)
    given = {name: np.full(len(stated), value) for name, value in labels.items() if name != "time" or name not in own}
    numbers = {name: whole_if_possible(own.pop(name)) for name in IDENTITY if name in own}
    return without_positions(numbers | own | given)


def without_positions(columns: Columns) -> Columns:
    """Randoms and test signals do not come from the source."""
    if "trigger_type" not in columns:
        return columns
    aside = is_random(columns["trigger_type"]) | is_test_signal(columns["trigger_type"])
    return columns | {name: np.where(aside, np.nan, columns[name]) for name in TARGETS if name in columns}


def trigger_flags(stated: Float[np.ndarray, "event column"], flags: np.ndarray) -> np.ndarray:
    """A row that is no physics trigger says so, in place of what was found in its traces."""
    trigger_type = stated[:, PER_EVENT.index("trigger_type")]
    flags = np.array(flags, object)
    flags[is_random(trigger_type)] = "random_trigger"
    flags[is_test_signal(trigger_type)] = "test_signal"
    flags[stated[:, PER_EVENT.index("read_out")] == 0] = "not_read_out"
    return flags
