"""What a table keeps of its selection, and what prediction does with that."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cdms_jax.errors import CdmsError
from cdms_jax.features import TARGETS, column
from cdms_jax.selection.cuts import Bounds, Quantities
from cdms_jax.selection.gain import GainCurve, corrected
from cdms_jax.selection.order import is_interaction
from cdms_jax.selection.settings import SelectSettings
from cdms_jax.selection.witnesses import Witnesses
from cdms_jax.settings import build, plain
from cdms_jax.table.counters import EARLIEST_DATE_S, numbers
from cdms_jax.table.record import Record

_ELSEWHERE = 1.5  # how much wider the integral's range is over the whole crystal than over a scan


@dataclass(frozen=True, eq=False)
class StoredSelection:
    settings: SelectSettings
    channels: tuple[str, ...]
    reference: str
    curves: tuple[GainCurve, ...]
    bounds: Mapping[str, Bounds]  # what any source position allowed, under the cuts' names
    # The summed amplitude of a source event. Without it, as in format 1, the bounds hold for events of any size.
    line_amplitude: float | None = None
    gains_need_labels: bool = False
    witnesses: Witnesses | None = None  # of the scan, where its times name no moment

    @classmethod
    def of(cls, record: Record) -> "StoredSelection | None":
        if not (stored := record.selection):
            return None
        try:
            # Format 1 has one curve, under `gains`.
            curves = stored.get("curves") or ([stored["gains"]] if stored.get("gains") else [])
            return cls(
                settings=build(SelectSettings, stored["settings"]),
                channels=tuple(stored["channels"]),
                reference=stored["reference"],
                curves=tuple(GainCurve.from_stored(curve) for curve in curves),
                bounds={name: Bounds(*np.array(pair, float)) for name, pair in stored["bounds"].items()},
                line_amplitude=stored.get("line_amplitude"),
                gains_need_labels=bool(stored.get("gains_need_labels")),
                witnesses=Witnesses(*np.array(stored["witnesses"], float)) if stored.get("witnesses") else None,
            )
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise CdmsError("the selection in its record is damaged.") from error

    def to_stored(self) -> dict[str, Any]:
        return vars(self) | {
            "settings": plain(self.settings),
            "channels": list(self.channels),
            "curves": [curve.to_stored() for curve in self.curves],
            "bounds": {name: np.array(bounds).tolist() for name, bounds in self.bounds.items()},
            "witnesses": self.witnesses and np.array(self.witnesses).tolist(),
        }

    def for_any_event(self) -> StoredSelection:
        """Without what holds only for the source's events: their energies, their places, and their clock."""
        energy = self.bounds.get("energy")
        line_amplitude = float(energy.low[0]) if energy else self.line_amplitude
        return replace(
            self,
            bounds={name: self.bounds[name] for name in self.bounds.keys() & {"integral"} if line_amplitude},
            line_amplitude=line_amplitude,
            gains_need_labels=any(curve.time[0] < EARLIEST_DATE_S for curve in self.curves),
        )

    def for_input(self, first_piece: pd.DataFrame) -> StoredSelection:
        """Without the gains, if the input is another scan whose times only happen to be the same."""
        is_another = self.witnesses and self.witnesses.disown(first_piece, self.channels)
        return replace(self, curves=()) if is_another else self

    def with_gains(self, table: pd.DataFrame) -> pd.DataFrame:
        """Events taken while the gain was followed are corrected, unless they are already."""
        time = numbers(table, "time") if self.curves else None
        if time is None or column(self.channels[0], "gain") in table:
            return table
        followed = is_interaction(table)
        if self.gains_need_labels:
            followed &= table[table.columns.intersection(TARGETS)].notna().to_numpy().any(axis=1)
        gains = np.ones((len(table), len(self.channels)))
        for curve in self.curves:
            rows = curve.covers(time) & followed
            gains[rows] = curve.at(time[rows])
        return corrected(table, self.channels, gains) if followed.any() else table

    def failures(self, table: pd.DataFrame) -> dict[str, np.ndarray]:
        """For each cut, the rows outside its bounds."""
        if not self.bounds:
            return {}
        quantities = Quantities.of(table, self.channels, self.reference)
        margin = np.zeros((len(table), 1))
        if self.line_amplitude and quantities.energy is not None:
            # Noise spreads a ratio of amplitudes in inverse proportion to the pulse.
            weakness = self.line_amplitude / np.where(quantities.energy > 0, quantities.energy, np.nan)
            margin = (_ELSEWHERE * np.maximum(weakness, 1) - 1) / 2
        found = quantities.present()
        return {name: _outside(found[name], bounds, margin) for name, bounds in self.bounds.items() if name in found}


def _outside(values: np.ndarray, bounds: Bounds, margin: np.ndarray) -> np.ndarray:
    """`margin` is a share of the range between the bounds."""
    beyond = np.maximum(bounds.low - values, values - bounds.high)
    return (beyond > margin * (bounds.high - bounds.low)).any(axis=1)
