"""What a simulated scan can be asked for."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from cdms_jax.detector import (
    GEOMETRY,
    LINES_KEV,
    PAPER_CHANNELS,
    PRETRIGGER_SAMPLES,
    RADIUS_MM,
    SAMPLE_RATE_HZ,
    Detector,
)
from cdms_jax.errors import listed, require
from cdms_jax.io.published import POSITIONS_MM
from cdms_jax.io.traces.base import check_shape
from cdms_jax.settings import require_choice, require_positive
from cdms_jax.simulation.response import Response


@dataclass(frozen=True)
class Scatter:
    """Standard deviations, drawn afresh for each channel. All but the delay are shares."""

    delay_s: float
    rise: float
    prompt: float
    fall: float

    def __post_init__(self) -> None:
        require_positive(self, "A scatter's ", *vars(self), or_zero=True)


@dataclass(frozen=True)
class RunScatter(Scatter):
    delay_s: float = 1.5e-6
    rise: float = 0.06
    prompt: float = 0.1
    fall: float = 0.05


@dataclass(frozen=True)
class EventScatter(Scatter):
    delay_s: float = 1.2e-6
    rise: float = 0.03
    prompt: float = 0.015
    fall: float = 0.01


@dataclass(frozen=True)
class Faults:
    """Shares of all events, except for the drift."""

    background: float = 0.0  # anywhere on the face, from 5 to 40 keV
    pile_up: float = 0.0  # a second pulse of 10 to 100 % of the first, at least 150 µs later
    saturation: float = 0.0  # the nearest channel levels off at 30 to 70 % of its height
    glitch: float = 0.0  # a spike of 10 µs in all channels, anywhere in the trace, 10 to 30 times the noise
    gain_drift: float = 0.0  # change over the scan: up in one channel, down in the next

    def __post_init__(self) -> None:
        _require_shares(self, "faults.", *vars(self))


@dataclass(frozen=True)
class Instability:
    """How the detector and its digitiser change. conf/instability/real.yaml has the published scan's values."""

    gain: float = 0.0  # standard deviation of each channel's log gain, from run to run
    working_point: float = 0.0  # the same for the sensors' speed: pulses that fall faster are higher
    slips: float = 0.0  # mean number of times in a run that one channel's clock jumps
    slip_samples: tuple[float, ...] = (6.0, 6.0, 6.0, 6.0, -8.0)  # each jump is one of these
    begins_slipped: float = 0.0  # share of runs in which one channel's clock has jumped before the first event
    strays: float = 0.0  # share of events with one channel 5 to 20 µs early or late

    def __post_init__(self) -> None:
        require_positive(self, "instability.", "gain", "working_point", "slips", or_zero=True)
        _require_shares(self, "instability.", "begins_slipped", "strays")
        require(max(self.gain, self.working_point) <= 1, "instability.gain and working_point must be 1 or less.")
        require(self.slips <= 100, "instability.slips must be 100 or less.")
        require(self.slip_samples, "instability.slip_samples is empty.")


@dataclass(frozen=True)
class Triggers:
    """Shares of all events that no interaction set off."""

    random: float = 0.0  # noise alone
    test: float = 0.0  # a square test signal in every channel

    def __post_init__(self) -> None:
        _require_shares(self, "triggers.", *vars(self))
        require(self.random + self.test <= 1, "triggers.random and triggers.test add up to more than 1.")


def _require_shares(settings: object, prefix: str, *names: str) -> None:
    for name in names:
        value = getattr(settings, name)
        require(0 <= value <= 1, f"{prefix}{name} must lie between 0 and 1, not {value}.")


@dataclass(frozen=True)
class SimulateSettings:
    detector: Detector = field(default_factory=Detector)
    samples: int = 4096
    positions_mm: tuple[float | tuple[float, ...], ...] = POSITIONS_MM  # each a y, or [x, y]
    grid_mm: float | None = None  # in their place, a square grid of this pitch over the face
    events_per_position: int = 200
    passes: int = 1  # times that the source goes through all positions
    uniform: str | None = None  # "face" or "line": in place of a scan, one unlabelled run with events anywhere there
    events: int = 2000  # in a uniform run
    spectrum: str = "lines"  # or, over range_kev, "flat" or "falling" (as 1 / energy)
    lines_kev: tuple[float, ...] = LINES_KEV  # equally strong
    range_kev: tuple[float, ...] = (0.25, 20.0)
    seed: int = 0
    beam_sigma_mm: float = 0.47
    counts_per_kev: float = 100.0  # of one channel's ballistic part
    noise_counts: float = 12.0
    noise_correlation: float = 0.0  # between any two channels
    dead_channels: tuple[str, ...] = ()  # these record noise alone
    triggers: Triggers = field(default_factory=Triggers)
    instability: Instability = field(default_factory=Instability)
    run_scatter: RunScatter = field(default_factory=RunScatter)
    event_scatter: EventScatter = field(default_factory=EventScatter)
    faults: Faults = field(default_factory=Faults)
    response: Response = field(default_factory=Response)

    def __post_init__(self) -> None:
        require_positive(self, "", "grid_mm", "events_per_position", "passes", "events", "counts_per_kev")
        require_positive(self, "", "seed", "beam_sigma_mm", "noise_counts", or_zero=True)
        require(self.grid_mm is None or self.grid_mm >= 1, "grid_mm must be 1 or more.")
        unknown = [name for name in self.channels if name not in GEOMETRY]
        require(not unknown, f"The simulator has no channel {listed(unknown)}. It has {listed(GEOMETRY, 18)}.")
        absent = [name for name in self.dead_channels if name not in self.channels]
        require(not absent, f"dead_channels names {listed(absent)}, but the channels are {listed(self.channels, 18)}.")
        _require_shares(self, "", "noise_correlation")
        if self.uniform is not None:
            require_choice(self.uniform, "uniform", ("face", "line"))
        require_choice(self.spectrum, "spectrum", ("lines", "flat", "falling"))
        require(self.lines_kev and min(self.lines_kev) > 0, "lines_kev must list energies above zero.")
        require(
            len(self.range_kev) == 2 and 0 < self.range_kev[0] <= self.range_kev[1],
            "range_kev must be [lowest, highest], both above zero.",
        )
        check_shape(len(self.channels), self.samples)
        require(self.trigger < self.samples, "detector.pretrigger_samples must be below samples.")
        require(
            self.positions_mm and all(np.ndim(one) == 0 or np.shape(one) == (2,) for one in self.positions_mm),
            "positions_mm must list values of y, or pairs [x, y].",
        )
        require(
            np.hypot(*self.points.T).max() <= RADIUS_MM, f"positions_mm must lie within {RADIUS_MM:g} mm of the centre."
        )

    def without_effect(self) -> Iterator[str]:
        """A remark on each setting that was changed, but that another one sets aside."""
        needs = {
            "events": (self.uniform, "needs uniform=face or line. A scan has events_per_position"),
            "events_per_position": (not self.uniform, "is for a scan. A uniform run has events"),
            "range_kev": (self.spectrum != "lines", "needs spectrum=flat or falling"),
            "lines_kev": (self.spectrum == "lines", "needs spectrum=lines"),
            "positions_mm": (self.grid_mm is None, "gives way to grid_mm"),
        }
        for name, (is_used, remark) in needs.items():
            if not is_used and getattr(self, name) != getattr(SimulateSettings, name):
                yield f"{name} has no effect: it {remark}."

    @property
    def channels(self) -> tuple[str, ...]:
        return self.detector.channels or PAPER_CHANNELS

    @property
    def sample_rate_hz(self) -> float:
        return self.detector.sample_rate_hz or SAMPLE_RATE_HZ

    @property
    def trigger(self) -> int:
        """The sample at which pulses start."""
        return self.detector.pretrigger_samples or PRETRIGGER_SAMPLES

    @property
    def points(self) -> np.ndarray:
        """(position, 2)"""
        if self.grid_mm is None:
            return np.array([one if isinstance(one, tuple) else (0.0, one) for one in self.positions_mm])
        reach = 0.94 * RADIUS_MM
        steps = self.grid_mm * np.arange(-(reach // self.grid_mm), reach // self.grid_mm + 1)
        return np.array([(x, y) for x in steps for y in steps if np.hypot(x, y) <= reach])
