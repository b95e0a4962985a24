"""The multi-template fit's part of a calibration: each channel's templates, and the channels' noise."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Complex, Float, Int

from cdms_jax.io import record
from cdms_jax.pulses import multi_filter
from cdms_jax.pulses.multi_filter import MultiFilter
from cdms_jax.pulses.noise import CrossSpectrum


@dataclass(frozen=True, eq=False)
class Basis:
    """Template 0 is a channel's mean pulse, with a peak of 1, and template 1 is how a delay changes it.

    Under a channel's own noise its templates are orthogonal and equally large. So each amplitude over the
    first is the share by which the pulse's shape differs from the mean in one way, whatever the gain.
    """

    channels: tuple[str, ...]  # those that have templates
    samples: int
    spectra: Complex[np.ndarray, "channel template frequency"]  # the lowest bins of `np.fft.rfft`
    noise: CrossSpectrum
    heights: Float[np.ndarray, " channel"]  # of the mean event, in counts
    units: Float[np.ndarray, " channel"]  # what a count is in the table's columns
    mismatch: float  # the share of a pulse that templates from so few events may fail to describe
    noise_is_rough: bool  # it comes from baselines alone, which miss the low frequencies
    # Slow drift is no stationary noise. Each row is a pattern that it adds to the amplitudes, at its usual size.
    drift: Float[np.ndarray, "pattern channel template"]

    @property
    def count(self) -> int:
        """Templates a channel."""
        return self.spectra.shape[1]

    def waveforms(self) -> Float[np.ndarray, "channel template sample"]:
        return np.fft.irfft(self.spectra, self.samples)

    def noise_covariance(self, channels: Sequence[str] | None = None) -> Float[np.ndarray, "amplitude amplitude"]:
        """Of the amplitudes when just these channels are fitted: a channel at a time, in the table's units."""
        rows = self._rows(channels)
        units = np.repeat(self.units[rows], self.count)
        stationary = multi_filter.amplitude_covariance(self.spectra[rows], self.noise.inverse(rows))
        drift = self.drift[:, rows].reshape(len(self.drift), len(units))
        return (stationary + drift.T @ drift) * np.outer(units, units)

    def amplitudes_of(
        self, spectra: Complex[np.ndarray, "event channel frequency"]
    ) -> Float[np.ndarray, "event amplitude"]:
        """Without a delay, in counts."""
        inverse_noise = self.noise.inverse(self._rows(None))
        weighted = np.einsum("cdf,edf->ecf", inverse_noise, spectra, optimize=True)
        projections = np.einsum("cmf,ecf->ecm", self.spectra.conj(), weighted, optimize=True).real
        return projections.reshape(len(spectra), -1) @ multi_filter.amplitude_covariance(self.spectra, inverse_noise)

    def delay_matrices(
        self, samples: float, channels: Sequence[str] | None = None
    ) -> Float[np.ndarray, "channel template template"]:
        """For each channel, what turns a pulse's amplitudes into those of the same pulse this much later."""
        return self._in_amplitudes(np.exp(-1j * self._angles * samples))[self._rows(channels)]

    def delay_generator(self, channels: Sequence[str] | None = None) -> Float[np.ndarray, "channel template template"]:
        """The slope of `delay_matrices` at zero, for each sample of delay."""
        return self._in_amplitudes(-1j * self._angles)[self._rows(channels)]

    def filter(self, channels: tuple[str, ...], dead: tuple[str, ...], later: int) -> MultiFilter | None:
        """For events with these channels, whose trigger is this many samples later than the calibration's."""
        fitted = [name for name in channels if name in self.channels and name not in dead]
        if not fitted:
            return None
        rows = self._rows(fitted)
        places = np.equal.outer(channels, fitted).astype(float)
        spectra = self.spectra[rows] * np.exp(-1j * self._angles * later)
        noise = self.noise.matrix(rows)
        return multi_filter.design(spectra, noise, self.noise.inverse(rows), self.heights[rows], places, self.mismatch)

    def to_record(self) -> dict[str, Any]:
        arrays = {
            "spectra": _as_pairs(self.spectra),
            "power": self.noise.power,
            "coherence": _as_pairs(self.noise.coherence),
            "widths": self.noise.widths,
            "heights": self.heights,
            "units": self.units,
            "drift": self.drift,
        }
        packed = {name: record.packed(values) for name, values in arrays.items()}
        return {name: getattr(self, name) for name in ("channels", "samples", "mismatch", "noise_is_rough")} | packed

    @classmethod
    def from_record(cls, entry: Mapping[str, Any]) -> Basis:
        def array(name: str) -> np.ndarray:
            return record.unpacked(entry[name])

        return cls(
            channels=tuple(entry["channels"]),
            samples=entry["samples"],
            spectra=array("spectra").view(complex),
            noise=CrossSpectrum(array("power"), array("coherence").view(complex), array("widths").astype(int)),
            heights=array("heights"),
            units=array("units"),
            drift=array("drift"),
            mismatch=entry["mismatch"],
            noise_is_rough=entry["noise_is_rough"],
        )

    @property
    def _angles(self) -> Float[np.ndarray, " frequency"]:
        return 2 * np.pi * np.arange(self.spectra.shape[2]) / self.samples

    def _rows(self, channels: Sequence[str] | None) -> Int[np.ndarray, " fitted"]:
        return np.array([self.channels.index(name) for name in (self.channels if channels is None else channels)])

    def _in_amplitudes(self, factor: Complex[np.ndarray, " frequency"]) -> np.ndarray:
        """The matrices that do to amplitudes what this factor does to a spectrum, as nearly as they can."""
        weighted = (self.spectra.conj() / self.noise.power[:, None])[..., 1:]
        before, after = ((weighted @ moved[..., 1:].mT).real for moved in (self.spectra, self.spectra * factor))
        return np.linalg.solve(before, after)


def _as_pairs(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values, complex).view(float)
