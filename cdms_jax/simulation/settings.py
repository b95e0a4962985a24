"""What a simulated scan can be asked for."""

from dataclasses import dataclass, field

import numpy as np

from cdms_jax.detector import GEOMETRY, PAPER_CHANNELS, PRETRIGGER_SAMPLES, RADIUS_MM, SAMPLE_RATE_HZ, Detector
from cdms_jax.errors import listed, require
from cdms_jax.io.published import POSITIONS_MM
from cdms_jax.io.traces.base import check_shape
from cdms_jax.settings import require_positive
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
    gain_drift: float = 0.0  # change over the scan: up in one channel, down in the next

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            require(0 <= value <= 1, f"faults.{name} must lie between 0 and 1, not {value}.")


@dataclass(frozen=True)
class SimulateSettings:
    detector: Detector = field(default_factory=Detector)
    samples: int = 4096
    positions_mm: tuple[float | tuple[float, ...], ...] = POSITIONS_MM  # each a y, or [x, y]
    grid_mm: float | None = None  # in their place, a square grid of this pitch over the face
    events_per_position: int = 200
    passes: int = 1  # times that the source goes through all positions
    seed: int = 0
    beam_sigma_mm: float = 0.47
    counts_per_kev: float = 100.0  # of one channel's ballistic part
    noise_counts: float = 12.0
    run_scatter: RunScatter = field(default_factory=RunScatter)
    event_scatter: EventScatter = field(default_factory=EventScatter)
    faults: Faults = field(default_factory=Faults)
    response: Response = field(default_factory=Response)

    def __post_init__(self) -> None:
        require_positive(self, "", "grid_mm", "events_per_position", "passes", "counts_per_kev")
        require_positive(self, "", "seed", "beam_sigma_mm", "noise_counts", or_zero=True)
        require(self.grid_mm is None or self.grid_mm >= 1, "grid_mm must be 1 or more.")
        unknown = [name for name in self.channels if name not in GEOMETRY]
        require(not unknown, f"The simulator has no channel {listed(unknown)}. It has {listed(GEOMETRY, 18)}.")
        check_shape(len(self.channels), self.samples)
        require(self.digitiser[1] < self.samples, "detector.pretrigger_samples must be below samples.")
        require(
            self.positions_mm and all(np.ndim(one) == 0 or np.shape(one) == (2,) for one in self.positions_mm),
            "positions_mm must list values of y, or pairs [x, y].",
        )
        require(
            np.hypot(*self.points.T).max() <= RADIUS_MM, f"positions_mm must lie within {RADIUS_MM:g} mm of the centre."
        )

    @property
    def channels(self) -> tuple[str, ...]:
        return self.detector.channels or PAPER_CHANNELS

    @property
    def digitiser(self) -> tuple[float, int]:
        """The sample rate in Hz and the trigger's sample."""
        return (self.detector.sample_rate_hz or SAMPLE_RATE_HZ, self.detector.pretrigger_samples or PRETRIGGER_SAMPLES)

    @property
    def points(self) -> np.ndarray:
        """(position, 2)"""
        if self.grid_mm is None:
            return np.array([one if isinstance(one, tuple) else (0.0, one) for one in self.positions_mm])
        reach = 0.94 * RADIUS_MM
        steps = self.grid_mm * np.arange(-(reach // self.grid_mm), reach // self.grid_mm + 1)
        return np.array([(x, y) for x in steps for y in steps if np.hypot(x, y) <= reach])
