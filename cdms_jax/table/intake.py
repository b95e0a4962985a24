"""A table on its way in: derived and checked here, once."""

from typing import NamedTuple

import pandas as pd

from cdms_jax.detector import is_random, is_test_signal, reference_channel
from cdms_jax.errors import require
from cdms_jax.flags import Flag
from cdms_jax.table import derived, physics
from cdms_jax.table.counters import numbers
from cdms_jax.table.marks import Marks


class Intake(NamedTuple):
    table: pd.DataFrame  # with times counted from the reference channel's r20
    channels: tuple[str, ...]  # the live ones
    reference: str | None
    marks: Marks  # the table's own flags, or else what is wrong with a row's numbers


def take_in(table: pd.DataFrame, reference: str | None = None, *, may_refuse: bool = True) -> Intake:
    """`table` is tidy. A stream's later pieces pass `may_refuse=False`, and their wrong rows are only marked."""
    require(len(table), "has no rows.")
    channels = derived.live_channels(table)
    reference = reference or (reference_channel(channels) if channels else None)
    placeholders = physics.placeholders_in(table, reference)
    table = derived.from_reference(table, reference)
    if may_refuse:
        physics.require_physical(table, placeholders)
    marks = Marks.of(table)
    if (trigger_type := numbers(table, "trigger_type")) is not None:
        marks.add_if_clean(is_random(trigger_type), Flag.RANDOM_TRIGGER)
        marks.add_if_clean(is_test_signal(trigger_type), Flag.TEST_SIGNAL)
    marks.add_if_clean(physics.impossible_times(table), Flag.IMPOSSIBLE_TIME)
    marks.add_if_clean(physics.out_of_order(table, placeholders), Flag.OUT_OF_ORDER)
    return Intake(table, channels, reference, marks)
