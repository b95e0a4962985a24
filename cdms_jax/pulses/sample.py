"""The events that a calibration is learnt from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int, Real

from cdms_jax.features import CROSSINGS
from cdms_jax.pulses import flags
from cdms_jax.pulses.event import Measurement
from cdms_jax.pulses.faults import UNREADABLE, Fault
from cdms_jax.pulses.settings import Windows

ENOUGH = 20  # pulses for a template, or traces for a noise spectrum
_UNUSUAL_HEIGHT = 2.0  # times the median of the random triggers' largest excursions
_ODD_NOISE = 3.0  # a factor, either way, from the median of a channel's baselines
_GLITCH_WIDTH = 1 / 6  # of a wide pulse's. Real pulses next to a sensor come down to a quarter
_WIDE = 0.9  # the quantile of such a pulse: among weak events, most of what can be timed may be glitches
_FEWEST_TYPICAL = 10  # pulses, for that median to be theirs alone


@dataclass(frozen=True, eq=False)
class Sample:
    traces: Real[np.ndarray, "event channel sample"]
    timing: Measurement
    is_random: Bool[np.ndarray, " event"]
    windows: Windows

    @cached_property
    def verdict(self) -> Int[np.ndarray, "event channel"]:
        return flags.verdicts(self.timing.faults)

    @cached_property
    def clean(self) -> Bool[np.ndarray, "event channel"]:
        """The traces with a pulse that can be timed, and no fault."""
        return self._timed & ~self._has_odd_noise & ~self._is_glitch

    @cached_property
    def sound(self) -> Bool[np.ndarray, "event channel"]:
        """The traces without a fault, whether or not they show a pulse."""
        pulseless = (self.verdict == Fault.NO_PULSE) & ~self._has_odd_noise
        return self.clean | pulseless | (self.randoms[:, None] & self._recorded)

    @cached_property
    def randoms(self) -> Bool[np.ndarray, " event"]:
        """The random triggers that caught no pulse. Noise may look like a small one, so they are held to each other."""
        if not self.is_random.any():
            return self.is_random
        heights = np.where(self._recorded, np.abs(self.timing.height), 0.0)
        usual = np.median(heights[self.is_random], axis=0)
        ordinary = (heights <= _UNUSUAL_HEIGHT * usual) & ~self._has_odd_noise
        return self.is_random & (ordinary & (self._recorded | (usual == 0))).all(axis=1)

    @cached_property
    def _recorded(self) -> Bool[np.ndarray, "event channel"]:
        return ~flags.has(self.timing.faults, UNREADABLE)

    @cached_property
    def _timed(self) -> Bool[np.ndarray, "event channel"]:
        return (self.verdict == 0) & ~self.is_random[:, None]

    @cached_property
    def _has_odd_noise(self) -> Bool[np.ndarray, "event channel"]:
        """Faults are judged by a trace's own noise, so a burst of it passes, and so does an amplifier that is off."""
        with np.errstate(invalid="ignore", over="ignore"):
            noise = self.traces[..., slice(*self.windows.baseline)].std(axis=2, dtype=np.float64)
        typical = np.where(self._timed.sum(axis=0) >= _FEWEST_TYPICAL, self._timed, self._recorded)
        usual = np.ma.median(np.ma.array(noise, mask=~typical), axis=0).filled(0)
        return ((noise > _ODD_NOISE * usual) | (noise < usual / _ODD_NOISE)) & (usual > 0)

    @cached_property
    def _is_glitch(self) -> Bool[np.ndarray, "event channel"]:
        """An electronic spike has every crossing of a pulse, but is over far sooner."""
        times = self.timing.times
        widths = np.where(self._timed, times[..., CROSSINGS.index("f20")] - times[..., CROSSINGS.index("r20")], 0.0)
        wide = [np.quantile(own[own > 0], _WIDE) if own.any() else 0.0 for own in widths.T]
        return self._timed & (widths < _GLITCH_WIDTH * np.array(wide))

    @cached_property
    def empty(self) -> Bool[np.ndarray, " event"]:
        """The events in which no channel shows a pulse. They may still hold one that is too weak for timing."""
        return np.all(np.isin(self.verdict, (Fault.NO_PULSE, Fault.FLAT)), axis=1)

    def levelled(self, events: Bool[np.ndarray, " event"], channel: int) -> Float[np.ndarray, "chosen sample"]:
        """Some traces less their baselines, with the stale samples set to zero."""
        traces = self.traces[events, channel]
        baseline = traces[:, slice(*self.windows.baseline)].mean(axis=1, keepdims=True, dtype=np.float64)
        levelled = traces - baseline
        levelled[:, : self.windows.stale] = 0
        return levelled
