"""Each channel's pulse templates and noise, as they are stored with a table or a model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from cdms_jax.io import record
from cdms_jax.pulses import optimal_filter
from cdms_jax.pulses.basis import Basis
from cdms_jax.pulses.event import Filters
from cdms_jax.pulses.settings import Windows

_ARRAYS = ("template", "noise_psd", "pulses", "polarity")


@dataclass(frozen=True, eq=False)
class Calibration:
    channels: tuple[str, ...]
    sample_rate_hz: float
    pretrigger_samples: int  # where the templates pass 20 %
    template: Float[np.ndarray, "channel sample"]  # pointing up, with a peak of 1; NaN without pulses
    noise_psd: Float[np.ndarray, "channel frequency"]  # two-sided, in counts²/Hz, at np.fft.rfftfreq
    pulses: Int[np.ndarray, " channel"]  # how many each template averages
    polarity: Float[np.ndarray, " channel"]  # −1 where pulses point down
    basis: Basis | None = None  # for the multi-template fit

    def templates(self, channels: tuple[str, ...], windows: Windows) -> Float[np.ndarray, "channel sample"]:
        """For these channels, moved to this trigger; NaN where there is none of this length."""
        return np.roll(
            self._rows(self.template, channels, windows.samples), windows.trigger - self.pretrigger_samples, axis=1
        )

    def filters(self, channels: tuple[str, ...], windows: Windows, dead: tuple[str, ...] = ()) -> Filters:
        """What the fits need, for events with these channels. The multi-template fit leaves out the dead ones."""
        noise = self._rows(self.noise_psd, channels, windows.samples // 2 + 1)
        with np.errstate(invalid="ignore", divide="ignore"):
            single = optimal_filter.design(self.templates(channels, windows), noise, self.sample_rate_hz, windows.band)
        multi = None
        if self.basis and self.basis.samples == windows.samples:
            multi = self.basis.filter(channels, dead, windows.trigger - self.pretrigger_samples)
        polarity = np.nan_to_num(self._rows(self.polarity[:, None], channels, 1)[:, 0], nan=1)
        judges = self.basis is not None and not self.basis.noise_is_rough
        return Filters(single, multi, *jax.device_put((polarity.astype(np.float32), np.bool(judges))))

    def _rows(self, values: np.ndarray, channels: tuple[str, ...], length: int) -> np.ndarray:
        rows = dict(zip(self.channels, values, strict=True)) if values.shape[1] == length else {}
        return np.array([rows.get(name, np.full(length, np.nan)) for name in channels])

    def to_record(self) -> dict[str, Any]:
        arrays = {name: record.packed(getattr(self, name)) for name in _ARRAYS}
        return vars(self) | arrays | {"basis": self.basis and self.basis.to_record()}

    @classmethod
    def from_record(cls, entry: Mapping[str, Any]) -> Calibration:
        """Format version 1 has no polarity and no basis."""
        channels = tuple(entry["channels"])
        stored = {name: record.unpacked(entry[name]) for name in _ARRAYS if name in entry}
        arrays = {"polarity": np.ones(len(channels))} | stored | {"pulses": stored["pulses"].astype(int)}
        basis = Basis.from_record(entry["basis"]) if entry.get("basis") else None
        return cls(channels, entry["sample_rate_hz"], entry["pretrigger_samples"], **arrays, basis=basis)
