"""What a selection can be asked for."""

from dataclasses import dataclass

from cdms_jax.detector import LINES_KEV
from cdms_jax.errors import require
from cdms_jax.settings import require_positive

ENERGY_WINDOW = 0.07


@dataclass(frozen=True)
class SelectSettings:
    """A limit of None turns its cut off. Sigmas are robust, and taken over a run's events in the lines."""

    align_clocks: bool = True
    correct_gain: bool = True
    continuous_gain: bool = False  # the user's word that no gain jumps between runs, where the data cannot tell
    integral_sigmas: float | None = 4.5  # of the integral amplitude over the template's
    timing_sigmas: float | None = 6.0  # of any reduced feature
    share_sigmas: float | None = 4.0  # below the usual share of the channel nearest the source
    energy_window: float | None = ENERGY_WINDOW  # half width round each line, as a share of its energy
    lines_kev: tuple[float, ...] = LINES_KEV

    def __post_init__(self) -> None:
        require_positive(self, "", "integral_sigmas", "timing_sigmas", "share_sigmas", "energy_window")
        require(self.lines_kev and min(self.lines_kev) > 0, "lines_kev must list energies above zero.")

    @property
    def limits(self) -> dict[str, float]:
        """Those of the cuts that are on."""
        limits = {
            "integral": self.integral_sigmas,
            "timing": self.timing_sigmas,
            "share": self.share_sigmas,
            "energy": self.energy_window,
        }
        return {name: limit for name, limit in limits.items() if limit}
