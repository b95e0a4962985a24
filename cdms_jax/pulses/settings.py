"""Extraction settings in physical units, and their translation into samples."""

import math
from dataclasses import dataclass, field

from cdms_jax.errors import require
from cdms_jax.features import MOST_TEMPLATES
from cdms_jax.settings import require_positive

# What the settings that format version 1 lacks must be, for its tables and models to measure as they did.
AS_IN_VERSION_1 = {"templates": 0}

_BLOCK_S = 25.6e-6
_FEWEST_BINS = 32
_BINS_A_TEMPLATE = 4


@dataclass(frozen=True)
class Limits:
    """Where a trace counts as faulty. Sizes are shares of the pulse's height."""

    noise_sigmas: float = 10.0  # a pulse, or any fault, must stand this far above the filtered noise
    early_pulse: float = 0.04  # swing inside the baseline window
    pile_up: float = 0.04  # a second rise in more than half of the channels
    pile_up_one_channel: float = 0.25  # a second rise too large to be one channel's ringing
    baseline_drift: float = 0.06  # offset left at the end of the trace
    wrapped: float = 0.5  # fall from one sample to the next
    flat_top: float = 0.6  # width at 95 % over width at 80 %; a parabola has 0.5
    flat_top_rise_times: float = 3.0  # width at 95 % over the 10 to 90 % rise time
    fit_sigmas: float = 5.0  # a pulse too weak for timing must stand this far above the noise in the fit
    chi2: float = 1.25  # of the multi-template fit of a weak pulse, over its degrees of freedom
    mismatch: float = 0.03  # what that fit may leave over of a large pulse

    def __post_init__(self) -> None:
        require_positive(self, "pulses.limits.", *vars(self))


@dataclass(frozen=True)
class PulseSettings:
    """The defaults are those of the collaboration's processing at Minnesota."""

    stale_samples: int = 8  # left over from the digitiser's previous record
    baseline_gap_s: float = 80e-6  # between the baseline window and the trigger
    lowpass_hz: float | None = 50e3  # None turns the filter off
    lowpass_order: int = 2
    peak_before_trigger_s: float = 200e-6
    peak_before_end_s: float = 120e-6
    max_delay_s: float = 200e-6  # of a pulse from the trigger, either way
    templates: int = 8  # the most that a channel gets in the multi-template fit; 0 turns that fit off
    fit_band_hz: float | None = 80e3  # that fit uses frequencies up to about this; None for all
    limits: Limits = field(default_factory=Limits)

    def __post_init__(self) -> None:
        spans = ("stale_samples", "baseline_gap_s", "peak_before_trigger_s", "peak_before_end_s")
        require_positive(self, "pulses.", *spans, or_zero=True)
        require_positive(self, "pulses.", "lowpass_hz", "lowpass_order", "max_delay_s", "fit_band_hz")
        require(self.lowpass_order <= 8, "pulses.lowpass_order must be 8 or less.")
        require(0 <= self.templates <= MOST_TEMPLATES, f"pulses.templates must lie between 0 and {MOST_TEMPLATES}.")


@dataclass(frozen=True)
class Windows:
    """The settings in samples, for one trace length. Each range is half-open."""

    samples: int
    trigger: int
    stale: int
    baseline: tuple[int, int]
    peak: tuple[int, int]
    max_delay: int
    block: int  # samples that the envelope sums up in one minimum and one maximum
    cutoff: float | None  # as a share of the sample rate
    order: int
    band: int  # frequencies in the multi-template fit, counting DC
    templates: int
    limits: Limits


def windows_for(settings: PulseSettings, *, samples: int, sample_rate_hz: float, trigger: int) -> Windows:
    def count(seconds: float) -> int:
        return round(seconds * sample_rate_hz)

    require(
        settings.lowpass_hz is None or settings.lowpass_hz < sample_rate_hz / 2,
        f"pulses.lowpass_hz={settings.lowpass_hz} must be below half the sample rate of {sample_rate_hz:g} Hz. "
        "Lower it, set it to null, or check that detector.sample_rate_hz is in Hz.",
    )
    baseline = (settings.stale_samples, trigger - min(count(settings.baseline_gap_s), trigger // 2))
    require(
        baseline[1] - baseline[0] >= 4,
        f"a trigger at sample {trigger} leaves no baseline after {baseline[0]} stale samples. "
        "Check detector.pretrigger_samples and pulses.stale_samples.",
    )
    first = max(trigger - count(settings.peak_before_trigger_s), settings.stale_samples)
    peak = (first, samples - count(settings.peak_before_end_s))
    require(
        peak[1] > trigger + 1,
        f"traces of {samples} samples at {sample_rate_hz:g} Hz end too soon after the trigger at sample "
        f"{trigger}. Check detector.pretrigger_samples, detector.sample_rate_hz and pulses.peak_before_end_s.",
    )
    block = 2 ** round(math.log2(max(4, min(_BLOCK_S * sample_rate_hz, baseline[1] / 8, samples / 32))))
    band = _band(settings.fit_band_hz, samples, sample_rate_hz)
    return Windows(
        samples=samples,
        trigger=trigger,
        stale=settings.stale_samples,
        baseline=baseline,
        peak=peak,
        max_delay=min(count(settings.max_delay_s), (samples - 1) // 2),
        block=block,
        cutoff=None if settings.lowpass_hz is None else settings.lowpass_hz / sample_rate_hz,
        order=settings.lowpass_order,
        band=band,
        templates=min(settings.templates, band // _BINS_A_TEMPLATE),
        limits=settings.limits,
    )


def _band(top_hz: float | None, samples: int, sample_rate_hz: float) -> int:
    """The frequencies below Nyquist's and the top, rounded down to a number that transforms quickly."""
    every = (samples + 1) // 2
    wanted = every if top_hz is None else max(_FEWEST_BINS, int(top_hz * samples / sample_rate_hz))
    if wanted >= every:
        return every
    unit = 2 ** (wanted.bit_length() - 3)
    return wanted // unit * unit
