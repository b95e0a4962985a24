"""Why a row cannot be used. Each reason is a bit until a table is written, where it becomes its name."""

import enum


class Flag(enum.IntFlag):
    """The bits are those of `flag_mask` in ROOT files, so a new reason goes at the end."""

    OTHER = enum.auto()  # text in the input's flags that is none of ours
    NOT_FINITE = enum.auto()
    FLAT = enum.auto()
    WRAPPED = enum.auto()
    NO_PULSE = enum.auto()
    CLIPPED = enum.auto()
    EARLY_PULSE = enum.auto()
    SATURATED = enum.auto()
    PILE_UP = enum.auto()
    BASELINE_DRIFT = enum.auto()
    OFF_TRIGGER = enum.auto()
    MISSING_CROSSING = enum.auto()
    NO_TEMPLATE = enum.auto()
    BAD_FIT = enum.auto()
    NOT_READ_OUT = enum.auto()
    RANDOM_TRIGGER = enum.auto()
    TEST_SIGNAL = enum.auto()
    MISSING_VALUE = enum.auto()
    IMPOSSIBLE_TIME = enum.auto()
    OUT_OF_ORDER = enum.auto()
    NO_POSITION = enum.auto()
    STRAY_POSITION = enum.auto()
    CUT = enum.auto()
    UNLIKE_TRAINING = enum.auto()
    RUN_UNLIKE_TRAINING = enum.auto()
    OUTSIDE_SCAN = enum.auto()
    REPEATED = enum.auto()
