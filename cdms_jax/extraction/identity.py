"""The columns that say which event a row is, and what its kind of trigger makes of it."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from cdms_jax.detector import is_random, is_test_signal
from cdms_jax.errors import require
from cdms_jax.features import IDENTITY
from cdms_jax.io.labels import EVENT_KEYS, Labels, without_positions
from cdms_jax.io.traces import ReadSettings, open_traces
from cdms_jax.io.traces.base import PER_EVENT, whole_if_possible

Columns = dict[str, np.ndarray]


def event_columns(stated: Float[np.ndarray, "event column"], labels: Mapping[str, float]) -> Columns:
    """What the file has of PER_EVENT, and its labels. These beat a file's positions, but not its times."""
    own = {name: values for name, values in zip(PER_EVENT, stated.T, strict=True) if not np.isnan(values).all()}
    own.pop("read_out", None)
    given = {name: np.full(len(stated), value) for name, value in labels.items() if name != "time" or name not in own}
    numbers = {name: whole_if_possible(own.pop(name)) for name in IDENTITY if name in own}
    return without_positions(numbers | own | given)


def labels_of(files: Sequence[Path], labels: Labels, settings: ReadSettings) -> list[dict[str, float]]:
    """Each trace file's labels, found by its name or else by its series."""
    require(
        not set(EVENT_KEYS) & set(labels.table),
        f"{labels.name}: labels single events. Give it to `train` or `select`, with the extracted table.",
    )
    return [
        labels.only(rows or labels.rows_of_series(_series_of(file, settings)), file)
        for file, rows in zip(files, labels.rows_of_files(files), strict=True)
    ]


def _series_of(file: Path, settings: ReadSettings) -> float:
    with open_traces(file, settings) as traces:
        first = next(traces.loaders(1))()
    return float(first.columns.get("series", [np.nan])[0])


def trigger_flags(stated: Float[np.ndarray, "event column"], flags: np.ndarray) -> np.ndarray:
    """A row that is no physics trigger says so, in place of what was found in its traces."""
    trigger_type = stated[:, PER_EVENT.index("trigger_type")]
    flags = np.array(flags, object)
    flags[is_random(trigger_type)] = "random_trigger"
    flags[is_test_signal(trigger_type)] = "test_signal"
    flags[stated[:, PER_EVENT.index("read_out")] == 0] = "not_read_out"
    return flags
