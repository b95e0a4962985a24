"""Noise spectra, from stretches of trace that hold nothing else."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Complex, Float, Int

LOW_SHARE = 8  # pulses live in this part of the band
MAD_TO_SIGMA = 1.4826
_OUTLIER_SIGMAS = 4.0
_POOLED = 1000  # values that a smoothed power should average, for an error of 3 %
_LINE_SIGMAS = 4.0  # a frequency this far above its neighbours is a line, and is not smoothed away
_BANDS = 24
_VALUES_A_CHANNEL = 20  # in a band, or the inverse of its coherence is biased
_MOST_COHERENT = 0.999  # keeps channels that share all their noise invertible


@dataclass(frozen=True, eq=False)
class CrossSpectrum:
    """The covariance J of the channels' `np.fft.rfft`, as their own powers and their coherence in bands."""

    power: Float[np.ndarray, "channel frequency"]
    coherence: Complex[np.ndarray, "band channel channel"]
    widths: Int[np.ndarray, " band"]  # frequencies in each band

    @classmethod
    def independent(cls, power: Float[np.ndarray, "channel frequency"]) -> CrossSpectrum:
        return cls(power, np.eye(len(power), dtype=complex)[None], np.array(power.shape[1:]))

    @classmethod
    def of(
        cls, spectra: Complex[np.ndarray, "event channel frequency"], floor: Float[np.ndarray, " channel"]
    ) -> CrossSpectrum:
        events, channels, bins = spectra.shape
        power = smoothed_power(spectra, floor)
        narrowest = math.ceil(_VALUES_A_CHANNEL * channels / events)
        edges = _band_edges(bins, narrowest)
        white = (spectra / np.sqrt(power)).transpose(1, 2, 0)
        bands = [white[:, max(start, 1) : stop].reshape(channels, -1) for start, stop in itertools.pairwise(edges)]
        products = np.array([band @ band.conj().T for band in bands])
        sizes = np.sqrt(np.maximum(np.einsum("bcc->bc", products).real, 1.0))
        coherence = _MOST_COHERENT * products / (sizes[:, :, None] * sizes[:, None])
        coherence[:, np.arange(channels), np.arange(channels)] = 1
        return cls(power, coherence, np.diff(edges))

    def matrix(
        self, rows: Int[np.ndarray, " fitted"] | slice = slice(None)
    ) -> Complex[np.ndarray, "fitted fitted frequency"]:
        return self._spread(self.coherence[:, rows][:, :, rows], np.sqrt(self.power[rows]))

    def inverse(self, rows: Int[np.ndarray, " fitted"]) -> Complex[np.ndarray, "fitted fitted frequency"]:
        """2 J⁻¹ for some of the channels, which counts the negative frequencies too. DC gets no weight."""
        weights = np.sqrt(2 / self.power[rows])
        weights[:, 0] = 0
        return self._spread(np.linalg.inv(self.coherence[:, rows[:, None], rows]), weights)

    def _spread(self, by_band: np.ndarray, scale: np.ndarray) -> np.ndarray:
        return np.repeat(by_band, self.widths, axis=0).transpose(1, 2, 0) * scale[:, None] * scale


def smoothed_power(
    spectra: Complex[np.ndarray, "event channel frequency"], floor: Float[np.ndarray, " channel"]
) -> Float[np.ndarray, "channel frequency"]:
    """The mean of |spectra|². Where events are few, neighbouring frequencies make up for them."""
    events, _, bins = spectra.shape
    raw = (np.abs(spectra).astype(np.float64) ** 2).mean(axis=0)
    raw[:, 0] = raw[:, 1]
    frequency = np.arange(bins)
    half = np.minimum(frequency // 4, _POOLED // (2 * events))  # narrow where 1/f noise is steep
    start = frequency - half
    stop = np.minimum(frequency + half + 1, bins)
    sums = np.pad(raw.cumsum(axis=1), ((0, 0), (1, 0)))
    smooth = (sums[:, stop] - sums[:, start]) / (stop - start)
    is_line = raw > smooth * (1 + _LINE_SIGMAS / math.sqrt(events))
    return np.maximum(np.where(is_line, raw, smooth), floor[:, None])


def ordinary(
    spectra: Complex[np.ndarray, "event channel frequency"], power: Float[np.ndarray, "channel frequency"]
) -> Complex[np.ndarray, "kept channel frequency"]:
    """Without the events that have too much power, over the whole band or where pulses live."""
    white = (np.abs(spectra[..., 1:]) ** 2 / power[:, 1:]).sum(axis=1)
    sums = np.stack([white.sum(axis=1), white[:, : max(1, white.shape[1] // LOW_SHARE)].sum(axis=1)])
    excess = sums - np.median(sums, axis=1, keepdims=True)
    sigma = MAD_TO_SIGMA * np.median(np.abs(excess), axis=1, keepdims=True)
    return spectra[(excess <= _OUTLIER_SIGMAS * sigma).all(axis=0)]


def density(stretches: Float[np.ndarray, "event stretch"], samples: int, sample_rate_hz: float) -> np.ndarray:
    """The two-sided density at the frequencies of a trace of this many samples, through a Hann window."""
    length = stretches.shape[1]
    taper = np.hanning(length)
    spectra = np.fft.rfft((stretches - stretches.mean(axis=1, keepdims=True)) * taper)
    measured = (np.abs(spectra) ** 2).mean(axis=0) / (sample_rate_hz * (taper**2).sum())
    if length == samples:
        return measured
    # Removing a stretch's mean empties its lowest two bins.
    return np.interp(np.fft.rfftfreq(samples), np.fft.rfftfreq(length)[2:], measured[2:])


def _band_edges(bins: int, narrowest: int) -> list[int]:
    """Even on a log scale, as far as the narrowest width allows. The first band also holds DC."""
    edges = [1]
    for edge in np.geomspace(1, bins, _BANDS + 1).round().astype(int).tolist():
        if edges[-1] + narrowest <= edge <= bins - narrowest:
            edges.append(edge)
    return [0, *edges[1:], bins]
