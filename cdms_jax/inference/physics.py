"""A physics run: predictions with a fiducial cut, and what its page needs of them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from cdms_jax import features
from cdms_jax.evaluation.fiducial import Plane
from cdms_jax.features import FIT_CHI2
from cdms_jax.table.marks import Marks

PASSES = "fiducial"  # the column that says whether an event passes the cut
_SHOWN = ("time", "energy_pred", "energy_sigma", "misfit", FIT_CHI2)
_WEAK_KEV = 4.0
_FEWEST_WEAK = 5
_NOISIER = 1.1


@dataclass(eq=False)
class Census:
    """Cuts a stream of predictions, and keeps a few numbers of each usable event."""

    targets: tuple[str, ...]
    plane: Plane
    radius_mm: float
    rows: int = 0
    flags: Counter[str] = field(default_factory=Counter)
    gain_changes: Counter[str] = field(default_factory=Counter)  # the rows in which each channel was corrected
    _events: list[pd.DataFrame] = field(default_factory=list)

    def cut(self, pieces: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        """The pieces with the column PASSES. A flagged event fails, and so does one that is too uncertain."""
        for piece in pieces:
            marks = Marks.of(piece)
            position, sigma = (
                piece[[f"{name}_{part}" for name in self.targets]].to_numpy() for part in ("pred", "sigma")
            )
            passes = marks.clean & (self.plane.placed_radius(position, sigma) <= self.radius_mm)
            shown = {
                name: piece[name].to_numpy(float) for name in _SHOWN if pd.api.types.is_numeric_dtype(piece.get(name))
            }
            shown |= dict(zip(self.targets, position.T.astype(np.float32), strict=True))
            shown |= {"radius": self.plane.radius(position), "sigma": np.linalg.norm(sigma, axis=1), PASSES: passes}
            self._events.append(pd.DataFrame(shown, self.rows + np.arange(len(piece)))[marks.clean])
            self.rows += len(piece)
            self.flags += marks.counts()
            self.gain_changes += _gain_changes(piece)
            yield piece.assign(**{PASSES: passes})

    @property
    def events(self) -> pd.DataFrame:
        """The usable ones, indexed by row."""
        self._events = [pd.concat(self._events)]
        return self._events[0]

    @property
    def noise_factor(self) -> float:
        """The noise's RMS over the calibration's, from the weak events, whose χ² is all noise; 1 if it is near that."""
        events = self.events
        if FIT_CHI2 not in events or "energy_pred" not in events:
            return 1.0
        weak = events.loc[events["energy_pred"] < _WEAK_KEV, FIT_CHI2]
        factor = weak.median() ** 0.5 if len(weak) >= _FEWEST_WEAK else 1.0
        return float(factor) if factor > _NOISIER else 1.0


def _gain_changes(piece: pd.DataFrame) -> Counter[str]:
    gains = {channel: piece.get(features.column(channel, "gain")) for channel in features.channels_of(piece)}
    return Counter({channel: int(gain.count()) for channel, gain in gains.items() if gain is not None})
