"""What set each event off, and where in the traces that puts the pulses."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from cdms_jax.detector import is_random, is_test_signal


class Kinds(NamedTuple):
    """Test signals, and triggers that were not read out, are neither."""

    physics: Bool[np.ndarray, " event"]
    random: Bool[np.ndarray, " event"]


def kinds_of(columns: Mapping[str, np.ndarray], events: int) -> Kinds:
    trigger_type = columns.get("trigger_type", np.full(events, np.nan))
    read_out = columns.get("read_out", np.ones(events)) != 0
    random = is_random(trigger_type)
    return Kinds(read_out & ~random & ~is_test_signal(trigger_type), read_out & random)
