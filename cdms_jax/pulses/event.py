"""One trace's and one event's whole measurement, as pure functions."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Real

from cdms_jax.features import CROSSINGS, TIME_ZERO
from cdms_jax.pulses import multi_template, optimal_filter
from cdms_jax.pulses.crossings import crossing_times, find_pulse
from cdms_jax.pulses.faults import REPORTED, SILENT, UNREADABLE, Fault, bits, find_faults
from cdms_jax.pulses.filters import smoothed, subtract_baseline
from cdms_jax.pulses.multi_filter import MultiFilter
from cdms_jax.pulses.multi_template import MultiFit
from cdms_jax.pulses.optimal_filter import Filter
from cdms_jax.pulses.settings import Windows


class Filters(NamedTuple):
    """A calibration in the form that the fits use."""

    single: Filter  # with a leading channel axis
    multi: MultiFilter | None
    polarity: Float[Array, " channel"]  # for traces too weak to show their own
    judges: Bool[Array, ""]  # whether the noise is known well enough for the multi-template fit to set flags


class Timing(NamedTuple):
    """Of one trace, or of many with leading axes. Times are in samples."""

    peak: Any
    times: Any  # from the peak, for each of features.CROSSINGS
    height: Any  # negative for a pulse that points down
    faults: Any  # bits of `Fault`


class Measurement(NamedTuple):
    """Of one event, or of many with a leading axis. A fit that was not made is None."""

    peak: Any  # these four are each channel's `Timing`
    times: Any
    height: Any
    faults: Any
    fit: Any = None  # (channel, features.FIT_QUANTITIES), of the one-template fit
    amplitudes: Any = None  # these four are those of `MultiFit`
    delay: Any = None
    chi2: Any = None
    significance: Any = None


def starts(timing: Timing | Measurement) -> Any:
    """The samples at which pulses pass 20 %."""
    return timing.peak + timing.times[..., CROSSINGS.index(TIME_ZERO)]


def measure_trace(raw: Real[Array, " sample"], windows: Windows) -> Timing:
    """The peak, crossings and faults of one channel's trace."""
    trace = subtract_baseline(raw, windows)
    pulse = find_pulse(smoothed(trace, windows), windows)
    times = crossing_times(pulse, windows)
    faults = find_faults(raw, pulse, times, windows)
    return Timing(pulse.peak, times, pulse.polarity * pulse.height, faults)


def time_event(raw: Real[Array, "channel sample"], windows: Windows) -> Timing:
    """Each channel's timing. Phonons take time to cross the crystal, so only the highest need start on the trigger."""
    timing = jax.vmap(functools.partial(measure_trace, windows=windows))(raw)
    heights = jnp.nan_to_num(jnp.abs(timing.height))
    off_trigger = timing.faults & Fault.OFF_TRIGGER.value != 0
    delays = starts(timing) - windows.trigger
    lagging = (delays > 0) & (delays <= windows.max_delay + windows.channel_lag)
    excused = lagging & ~(off_trigger & (heights == heights.max())).any()
    return timing._replace(faults=timing.faults & ~bits({Fault.OFF_TRIGGER: excused}))


def fit_event(
    raw: Real[Array, "channel sample"], timing: Timing, at_trigger: Bool[Array, ""], filters: Filters, windows: Windows
) -> Measurement:
    """Both fits, from one Fourier transform. With `at_trigger`, no delay is searched for."""
    shows_pulse = (timing.faults & (SILENT | Fault.FAINT).value == 0) & ~at_trigger
    own_sign = shows_pulse if filters.multi else ~at_trigger
    polarity = jnp.where(own_sign, jnp.sign(timing.height), filters.polarity)
    traces = polarity[:, None] * jax.vmap(functools.partial(subtract_baseline, windows=windows))(raw)
    spectra = jnp.fft.rfft(traces)
    lags = jnp.clip(jnp.nan_to_num(starts(timing) - windows.trigger), 0, windows.channel_lag)

    def fit_channel(trace: Array, spectrum: Array, lag: Array, single: Filter) -> Array:
        return optimal_filter.fit(trace, spectrum, lag, at_trigger, single, windows)

    single = jax.vmap(fit_channel)(traces, spectra, lags, filters.single)
    if filters.multi is None:
        return Measurement(*timing, single)
    finite = timing.faults & Fault.NOT_FINITE.value == 0
    multi = multi_template.fit(jnp.where(finite[:, None], spectra, 0), at_trigger, filters.multi, windows)
    faults = jnp.where(filters.judges, _judged_again(timing.faults, multi, windows), timing.faults)
    idle = (filters.single.signal_to_noise == 0) & (faults & Fault.NO_PULSE.value != 0)
    timing = timing._replace(faults=faults | bits({Fault.IDLE: idle}))
    return Measurement(*timing, single, multi.amplitudes, multi.delay, multi.chi2, multi.significance)


def _judged_again(faults: Int[Array, " channel"], multi: MultiFit, windows: Windows) -> Int[Array, " channel"]:
    """The fit sees pulses that are too weak for timing, and χ² is the better judge of a faint trace's shape."""
    found = multi.significance > windows.limits.fit_sigmas
    fitted = jnp.isfinite(multi.amplitudes[:, 0])
    doubtful = (faults & Fault.FAINT.value != 0) & (faults & REPORTED.value != 0)
    untimed = doubtful | (faults & Fault.NO_PULSE.value != 0)
    weak = found & fitted & untimed & ~multi.silent & (faults & UNREADABLE.value == 0)
    kept = jnp.where(weak, bits({Fault.WEAK: True, Fault.QUIET: multi.quiet}), faults)
    return kept | bits({Fault.BAD_FIT: multi.bad & fitted})
