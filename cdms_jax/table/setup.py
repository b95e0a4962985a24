"""How a table's traces were read and measured."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cdms_jax.detector import Detector
from cdms_jax.errors import require
from cdms_jax.io.traces import ReadSettings
from cdms_jax.pulses.settings import PulseSettings
from cdms_jax.settings import build, plain


@dataclass(frozen=True)
class Setup:
    detector: Detector = field(default_factory=Detector)
    traces: ReadSettings = field(default_factory=ReadSettings)
    pulses: PulseSettings = field(default_factory=PulseSettings)
    amplitudes: bool = True
    file_channels: int | None = None  # before `detector.inputs` chose among them; None if the files differed
    file_names: tuple[str, ...] = ()  # what the files called those
    ports: tuple[int, ...] | None = ()  # the digitiser's number for each channel; None if 0.1.0 left it unrecorded
    detector_type: int | None = None  # as RevD states it
    guessed_names: bool = False  # neither the files nor the user gave the channels' names

    @classmethod
    def from_stored(cls, values: Mapping[str, Any]) -> Setup:
        setup = build(cls, values, "extraction.")
        require(setup.detector.channels, "its record is damaged: it names no channels.")
        return setup

    def briefly(self) -> dict[str, Any]:
        """The values that are not the defaults. So a change of default needs a new format version."""
        return _changes(plain(self), plain(Setup()))

    def gives_the_times_of(self, other: Setup) -> bool:
        """Whether both would give the same pulse the same crossings."""
        ours, theirs = self.pulses, other.pulses
        return ours.lowpass_hz == theirs.lowpass_hz and ours.lowpass_order == theirs.lowpass_order

    def is_wired_like(self, other: Setup) -> bool:
        return self.detector.channels == other.detector.channels and self.detector.inputs == other.detector.inputs


def _changes(values: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _changes(value, defaults[name]) if isinstance(value, dict) else value
        for name, value in values.items()
        if value != defaults[name]
    }
