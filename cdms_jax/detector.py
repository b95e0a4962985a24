"""A detector's channels, digitiser and geometry."""

import re
import string
from dataclasses import dataclass
from typing import Any, NamedTuple

from cdms_jax.errors import listed, require
from cdms_jax.settings import require_positive

RADIUS_MM = 50.0
SAMPLE_RATE_HZ = 1.25e6  # of the paper's digitiser
PRETRIGGER_SAMPLES = 500  # likewise
LINES_KEV = (14.0, 17.7)  # of the Am-241 source
PAPER_CHANNELS = ("A", "B", "C", "D", "F")
FACE_CHANNELS = ("A", "B", "C", "D", "E", "F")
TWO_FACE_CHANNELS = tuple(f"{name}S{side}" for side in (1, 2) for name in FACE_CHANNELS)
IZIP = 700  # the detector type whose channels have the HV detector's names, but not its layout
# RevD's phonon channels by number, for each detector type, as CDMSBats' BatRootTypes.h has them.
REVD_WIRING = {
    IZIP: TWO_FACE_CHANNELS,
    710: ("FS1", "CS1", "DS1", "BS1", "ES1", "AS1", "FS2", "CS2", "BS2", "ES2", "DS2", "AS2"),  # HV
    1710: FACE_CHANNELS,  # HV, read on one side
}

# RevD's trigger types, in which every format's are given.
TRIGGER_TYPES = {
    1: "physics",
    2: "random before the run",
    3: "random",
    4: "random after the run",
    5: "random for baseline control",
    6: "test signal before the run",
    7: "test signal after the run",
}
PHYSICS_TRIGGER = 1
RANDOM_TRIGGER = 3


def is_random(trigger_type: Any) -> Any:
    """For a number or an array of them. A missing type, NaN, counts as physics."""
    return (trigger_type >= 2) & (trigger_type <= 5)


def is_test_signal(trigger_type: Any) -> Any:
    return (trigger_type >= 6) & (trigger_type <= 7)


@dataclass(frozen=True)
class Detector:
    """What the traces' axes mean. None stands for 'as the file states, or else the paper's'."""

    channels: tuple[str, ...] | None = None
    sample_rate_hz: float | None = None
    pretrigger_samples: int | None = None
    inputs: tuple[int, ...] | None = None  # which of the file's channels, counted from 0, bear those names

    def __post_init__(self) -> None:
        require_positive(self, "detector.", "sample_rate_hz", "pretrigger_samples")
        if self.inputs is not None:
            require(
                self.channels
                and len(set(self.inputs)) == len(self.inputs) == len(self.channels)
                and min(self.inputs) >= 0,
                "detector.inputs needs one number for each of detector.channels, all different and counted from 0.",
            )
        if self.channels is None:
            return
        names = [name.strip().upper() for name in self.channels]
        require(names, "detector.channels is empty.")
        odd = [repr(name) for name in names if not re.fullmatch(r"\w+", name)]
        require(not odd, f"detector.channels may hold letters, digits and _ only, unlike {listed(odd)}.")
        require(len(set(names)) == len(names), f"detector.channels names a channel twice: {listed(names, 16)}.")
        object.__setattr__(self, "channels", tuple(names))


def default_channels(count: int) -> tuple[str, ...]:
    """The usual names for this many channels."""
    if count > len(string.ascii_uppercase):
        return tuple(f"CH{index}" for index in range(count))
    return {5: PAPER_CHANNELS, 12: TWO_FACE_CHANNELS}.get(count, tuple(string.ascii_uppercase[:count]))


def letter(number: int) -> str:
    """A name that says nothing of where a channel lies."""
    return string.ascii_uppercase[number] if number < len(string.ascii_uppercase) else f"CH{number}"


def by_side(name: str) -> tuple[str, str]:
    """Sorts AS1 to FS1 before AS2 to FS2."""
    return name[1:], name[:1]


def reference_channel(live: tuple[str, ...]) -> str:
    """The channel whose r20 is time zero."""
    return next((name for name in ("A", "AS1") if name in live), live[0])


class Sector(NamedTuple):
    """The part of a face that one channel covers."""

    inner_mm: float
    outer_mm: float
    centre_deg: float = 0.0
    span_deg: float = 360.0
    side: int = 1


_FACE = {
    "F": Sector(0.0, 20.4),
    "E": Sector(20.4, 40.8, 0.0, 120.0),
    "C": Sector(20.4, 40.8, 120.0, 120.0),
    "D": Sector(20.4, 40.8, 240.0, 120.0),
    "B": Sector(40.8, 45.6),
    "A": Sector(45.6, RADIUS_MM),
}
# The HV layout. Side 2 is modelled as side 1 turned by half a wedge.
GEOMETRY = (
    _FACE
    | {f"{name}S1": sector for name, sector in _FACE.items()}
    | {f"{name}S2": one._replace(centre_deg=one.centre_deg + 60.0, side=2) for name, one in _FACE.items()}
)
