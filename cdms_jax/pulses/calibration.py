"""Each channel's pulse template and noise spectrum, built from the data."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int, Real

from cdms_jax.features import CROSSINGS, TIME_ZERO
from cdms_jax.io import record
from cdms_jax.pulses import batch, flags, optimal_filter
from cdms_jax.pulses.faults import Fault
from cdms_jax.pulses.optimal_filter import Filter
from cdms_jax.pulses.settings import Windows

ENOUGH_PULSES = 20
_NOISE_FLOOR = 1e-4  # of the pulse height, so that noiseless traces still have a filter


@dataclass(frozen=True, eq=False)
class Calibration:
    channels: tuple[str, ...]
    sample_rate_hz: float
    pretrigger_samples: int  # where the templates pass 20 %
    template: Float[np.ndarray, "channel sample"]  # pointing up, with a peak of 1; NaN without clean pulses
    noise_psd: Float[np.ndarray, "channel frequency"]  # two-sided, in counts²/Hz, at np.fft.rfftfreq
    pulses: Int[np.ndarray, " channel"]  # how many each template averages

    def templates(self, channels: tuple[str, ...], windows: Windows) -> Float[np.ndarray, "channel sample"]:
        """For these channels, moved to this trigger; NaN where there is none of this length."""
        return np.roll(
            self._rows(self.template, channels, windows.samples), windows.trigger - self.pretrigger_samples, axis=1
        )

    def filters(self, channels: tuple[str, ...], windows: Windows) -> Filter:
        noise = self._rows(self.noise_psd, channels, windows.samples // 2 + 1)
        with np.errstate(invalid="ignore"):
            return optimal_filter.design(self.templates(channels, windows), noise, self.sample_rate_hz)

    def _rows(self, values: np.ndarray, channels: tuple[str, ...], length: int) -> np.ndarray:
        rows = dict(zip(self.channels, values, strict=True)) if values.shape[1] == length else {}
        return np.array([rows.get(name, np.full(length, np.nan)) for name in channels])

    def to_record(self) -> dict[str, Any]:
        return {
            name: record.packed(value) if isinstance(value, np.ndarray) else value for name, value in vars(self).items()
        }

    @classmethod
    def from_record(cls, entry: dict[str, Any]) -> "Calibration":
        arrays = {name: record.unpacked(entry[name]) for name in ("template", "noise_psd", "pulses")}
        return cls(tuple(entry["channels"]), entry["sample_rate_hz"], entry["pretrigger_samples"], **arrays)


def calibrate(
    batches: Iterable[Real[np.ndarray, "event channel sample"]],
    channels: tuple[str, ...],
    rate: float,
    windows: Windows,
) -> tuple[Calibration, np.ndarray]:
    """Average the clean pulses and the noise. Also returns which channels are live.

    The noise comes from whole traces without a pulse where there are enough of them, and otherwise
    from the baselines of the clean pulses.
    """
    count, samples = len(channels), windows.samples
    window = slice(*windows.baseline)
    shapes, heights = np.zeros((count, samples)), np.zeros(count)
    whole, short = (np.zeros((count, samples // 2 + 1)), np.zeros((count, (window.stop - window.start) // 2 + 1)))
    pulses, empties, activity = np.zeros(count, int), np.zeros(count, int), np.zeros((4, count), int)
    # Any filter will do here, and having one lets this pass share the extraction's compiled program.
    spike = optimal_filter.design(np.eye(1, samples).repeat(count, axis=0), np.ones(whole.shape), rate)
    for traces in batches:
        measured = batch.measure(traces, spike, windows)
        verdict = flags.verdicts(measured.faults)
        activity += flags.activity(measured.faults)
        empty = np.isin(verdict, (Fault.NO_PULSE, Fault.FLAT)).all(axis=1)
        starts = measured.peak + measured.times[..., CROSSINGS.index(TIME_ZERO)]
        for channel in range(count):
            clean = verdict[:, channel] == 0
            chosen, height = _levelled(traces[clean, channel], window), measured.height[clean, channel]
            for trace, start, size in zip(chosen, starts[clean, channel], height, strict=True):
                shift = round(float(start)) - windows.trigger
                source = slice(max(shift, 0), samples + min(shift, 0))
                shapes[channel, source.start - shift : source.stop - shift] += trace[source] / size
            heights[channel] += np.abs(height).sum()
            pulses[channel] += len(chosen)
            short[channel] += _periodograms(chosen[:, window], rate)
            whole[channel] += _periodograms(_levelled(traces[empty, channel], window), rate)
            empties[channel] += empty.sum()

    with np.errstate(invalid="ignore", divide="ignore"):
        frequencies, coarse = np.fft.rfftfreq(samples), np.fft.rfftfreq(window.stop - window.start)
        # Removing a stretch's mean empties its lowest two bins.
        from_baselines = np.array([np.interp(frequencies, coarse[2:], row[2:]) for row in short]) / pulses[:, None]
        noise = np.where((empties >= ENOUGH_PULSES)[:, None], whole / empties[:, None], from_baselines)
        noise = np.maximum(noise, ((_NOISE_FLOOR * heights / pulses) ** 2 / rate)[:, None])
        template = shapes / shapes.max(axis=1, keepdims=True)
    return Calibration(channels, rate, windows.trigger, template, noise, pulses), flags.live_channels(activity)


def _levelled(traces: np.ndarray, baseline: slice) -> np.ndarray:
    levelled = traces - traces[:, baseline].mean(axis=1, keepdims=True, dtype=np.float64)
    levelled[:, : baseline.start] = 0
    return levelled


def _periodograms(stretches: Float[np.ndarray, "event sample"], sample_rate_hz: float) -> np.ndarray:
    """The sum of the stretches' two-sided densities, through a Hann window."""
    taper = np.hanning(stretches.shape[1])
    spectra = np.fft.rfft((stretches - stretches.mean(axis=1, keepdims=True)) * taper)
    return (np.abs(spectra) ** 2).sum(axis=0) / (sample_rate_hz * (taper**2).sum())
