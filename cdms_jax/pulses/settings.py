"""Extraction settings in physical units, and their translation into samples."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from cdms_jax.errors import require
from cdms_jax.features import MOST_TEMPLATES
from cdms_jax.settings import require_positive

# What the settings that format version 1 lacks must be, for its tables and models to measure as they did.
AS_IN_VERSION_1 = {
    "templates": 0,
    "fit_band_hz": None,
    "find_start": False,
    "baseline_s": 1e6,
    "watch_s": 1e6,
    "channel_lag_s": 0.0,
}

_BLOCK_S = 25.6e-6
_SLOWEST_RATE_HZ = 5e3  # the usual rates lie below this if they are given in kHz
_SHORTEST_BASELINE = 4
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
    chi2: float = 1.15  # of the multi-template fit of a weak pulse, over what the event's own noise gives
    mismatch: float = 0.03  # what that fit may leave over of a large pulse

    def __post_init__(self) -> None:
        require_positive(self, "pulses.limits.", *vars(self))


@dataclass(frozen=True)
class PulseSettings:
    """The defaults are those of the collaboration's processing at Minnesota.

    A time of None is the usual one, in brackets. It grows for a digitiser so slow that it would span few samples.
    """

    find_start: bool = True  # from the data, where pulses do not start at the trigger and no setting gives it
    stale_samples: int = 8  # left over from the digitiser's previous record
    baseline_s: float | None = None  # the longest that the baseline window is (400 µs)
    baseline_gap_s: float | None = None  # between the baseline window and the trigger (80 µs)
    lowpass_hz: float | None = 50e3  # None, or half the sample rate or more, turns the filter off
    lowpass_order: int = 2
    peak_before_trigger_s: float | None = None  # (200 µs)
    peak_before_end_s: float = 120e-6
    max_delay_s: float | None = None  # of a pulse from the trigger, either way (200 µs)
    channel_lag_s: float | None = None  # how much later still a channel may start, if not the highest (400 µs)
    watch_s: float | None = None  # after the trigger, or until the pulse has fallen: later pulses do no harm (4 ms)
    templates: int = 8  # the most that a channel gets in the multi-template fit; 0 turns that fit off
    fit_band_hz: float | None = 80e3  # the top of that fit's band, and of the searches for delays; None for all
    limits: Limits = field(default_factory=Limits)

    def __post_init__(self) -> None:
        spans = ("stale_samples", "baseline_gap_s", "peak_before_trigger_s", "peak_before_end_s", "channel_lag_s")
        require_positive(self, "pulses.", *spans, or_zero=True)
        require_positive(
            self, "pulses.", "lowpass_hz", "lowpass_order", "baseline_s", "max_delay_s", "watch_s", "fit_band_hz"
        )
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
    channel_lag: int
    watch: int  # the sample up to which a second pulse or a shifted baseline is a fault
    block: int  # samples that the envelope sums up in one minimum and one maximum
    cutoff: float | None  # as a share of the sample rate
    order: int
    band: int  # frequencies in the multi-template fit, counting DC
    templates: int
    limits: Limits


class Spans(NamedTuple):
    """The settings' lengths of time, in samples."""

    baseline: int
    baseline_gap: int
    peak_before_trigger: int
    max_delay: int
    channel_lag: int
    watch: int


def spans_of(settings: PulseSettings, sample_rate_hz: float) -> Spans:
    def count(seconds: float | None, usual_s: float, fewest: int) -> int:
        return max(round(usual_s * sample_rate_hz), fewest) if seconds is None else round(seconds * sample_rate_hz)

    return Spans(
        baseline=count(settings.baseline_s, usual_s=400e-6, fewest=200),
        baseline_gap=count(settings.baseline_gap_s, usual_s=80e-6, fewest=20),
        peak_before_trigger=count(settings.peak_before_trigger_s, usual_s=200e-6, fewest=50),
        max_delay=count(settings.max_delay_s, usual_s=200e-6, fewest=50),
        channel_lag=count(settings.channel_lag_s, usual_s=400e-6, fewest=100),
        watch=count(settings.watch_s, usual_s=4e-3, fewest=2000),
    )


def block_length(samples: int, sample_rate_hz: float, pretrigger: int) -> int:
    """A power of two that is short beside a pulse, the trace and the part of it before the pulse."""
    return 2 ** round(math.log2(max(4, min(_BLOCK_S * sample_rate_hz, pretrigger / 8, samples / 32))))


def windows_for(settings: PulseSettings, *, samples: int, sample_rate_hz: float, trigger: int) -> Windows:
    require(
        sample_rate_hz >= _SLOWEST_RATE_HZ,
        f"a sample rate of {sample_rate_hz:g} Hz is too slow for phonon pulses. Is detector.sample_rate_hz in Hz?",
    )
    spans = spans_of(settings, sample_rate_hz)
    baseline_end = trigger - min(spans.baseline_gap, trigger // 2)
    baseline = (max(settings.stale_samples, baseline_end - spans.baseline), baseline_end)
    require(
        baseline[1] - baseline[0] >= _SHORTEST_BASELINE,
        f"a trigger at sample {trigger} leaves no baseline after {settings.stale_samples} stale samples. "
        "Check detector.pretrigger_samples, pulses.stale_samples and pulses.baseline_s.",
    )
    watch = min(samples, trigger + spans.watch)
    peak = (
        max(trigger - spans.peak_before_trigger, settings.stale_samples),
        min(samples - round(settings.peak_before_end_s * sample_rate_hz), watch),
    )
    require(
        peak[1] > trigger + 1,
        f"traces of {samples} samples at {sample_rate_hz:g} Hz end too soon after the trigger at sample "
        f"{trigger}. Check detector.pretrigger_samples, detector.sample_rate_hz and pulses.peak_before_end_s.",
    )
    # A digitiser records nothing above half its rate, so a filter there has nothing to do.
    lowpass_hz = settings.lowpass_hz or math.inf
    cutoff = lowpass_hz / sample_rate_hz if 2 * lowpass_hz < sample_rate_hz else None
    band = _band(settings.fit_band_hz, samples, sample_rate_hz)
    return Windows(
        samples=samples,
        trigger=trigger,
        stale=settings.stale_samples,
        baseline=baseline,
        peak=peak,
        max_delay=min(spans.max_delay, (samples - 1) // 2),
        channel_lag=spans.channel_lag,
        watch=watch,
        block=block_length(samples, sample_rate_hz, baseline_end),
        cutoff=cutoff,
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
