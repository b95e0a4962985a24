"""The settings that are traced, so that a sweep over them compiles once."""

from typing import Any, NamedTuple


class Rates(NamedTuple):
    learning_rate: Any
    weight_decay: Any
    huber_mm: Any
    dropout: Any
    l1: Any
    l2: Any
