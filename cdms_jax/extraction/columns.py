"""From measurements in samples to the feature table's columns in seconds."""

import numpy as np
from jaxtyping import Bool, Float, Int

from cdms_jax.detector import reference_channel
from cdms_jax.extraction.source import Source
from cdms_jax.features import CROSSINGS, FIT_CHI2, FIT_DELAY, FIT_QUANTITIES, TIME_ZERO, amplitude_names, column
from cdms_jax.pulses import flags
from cdms_jax.pulses.event import Measurement
from cdms_jax.pulses.faults import UNREADABLE, Fault

# With these faults a trace's times, or its amplitudes, are still true as far as it has them.
_TIMES_HOLD = Fault.OFF_TRIGGER | Fault.MISSING_CROSSING | Fault.BAD_FIT
_FIT_HOLDS = Fault.MISSING_CROSSING | Fault.NO_TEMPLATE

Columns = dict[str, np.ndarray]


def pulse_columns(
    measured: Measurement, source: Source, live: Bool[np.ndarray, " channel"], is_random: Bool[np.ndarray, " event"]
) -> Columns:
    """`flags`, then the amplitudes, the times and the rest of the fits. What a fault spoils is NaN."""
    verdict = flags.verdicts(measured.faults) * live
    timed = is_timed(measured.faults, live) & ~is_random[:, None]
    timing = _timing_columns(measured, source, timed, live, verdict != 0)
    if not source.settings.amplitudes:
        return {"flags": flags.describe(verdict, source.channels), **timing}

    verdict[(verdict == 0) & live & np.isnan(measured.fit.sum(axis=2))] = Fault.NO_TEMPLATE
    # Random triggers are a fair sample of what the fits give at any moment, so none is picked out by its looks.
    sound = _holds(verdict, _FIT_HOLDS) | (is_random[:, None] & ~flags.has(verdict, UNREADABLE))
    single = _single_columns(measured, source, sound & live)
    amplitudes = {name: single.pop(name) for name in (column(channel, "amp") for channel in source.channels)}
    multi = _multi_columns(measured, source, sound.all(axis=1, keepdims=True) & live)
    return {"flags": flags.describe(verdict, source.channels), **amplitudes, **timing, **single, **multi}


def is_timed(
    faults: Int[np.ndarray, "event channel"], live: Bool[np.ndarray, " channel"]
) -> Bool[np.ndarray, "event channel"]:
    """The traces whose crossings are those of a pulse."""
    return _holds(flags.verdicts(faults), _TIMES_HOLD) & ~flags.has(faults, Fault.WEAK) & live


def _holds(verdict: Int[np.ndarray, "event channel"], despite: Fault) -> Bool[np.ndarray, "event channel"]:
    return verdict & ~despite.value == 0


def _timing_columns(
    measured: Measurement,
    source: Source,
    valid: Bool[np.ndarray, "event channel"],
    live: Bool[np.ndarray, " channel"],
    flagged: Bool[np.ndarray, "event channel"],
) -> Columns:
    """Where a fault spoils the reference, the earliest channel stands in, for models that leave the reference out."""
    reference = source.channels.index(reference_channel(tuple(np.array(source.channels)[live])))
    peak = np.where(valid, measured.peak.astype(np.float64), np.nan)
    starts = peak + measured.times[..., CROSSINGS.index(TIME_ZERO)]
    zero = starts[:, reference].copy()
    spoilt = flagged[:, reference] & np.isnan(zero)
    zero[spoilt] = np.fmin.reduce(starts[spoilt], axis=1)
    times = _by_column(measured.times)
    times += peak.T[:, None]
    times -= zero
    times /= source.sample_rate_hz
    names = (column(channel, crossing) for channel in source.channels for crossing in CROSSINGS)
    return dict(zip(names, times.reshape(-1, len(peak)), strict=True))


def _single_columns(measured: Measurement, source: Source, valid: Bool[np.ndarray, "event channel"]) -> Columns:
    units = {"amp": source.units[:, None], "integral": source.units[:, None], "delay": 1 / source.sample_rate_hz}
    fit = _by_column(measured.fit) * np.where(valid.T, 1.0, np.nan)[:, None]
    return {
        column(channel, quantity): values
        for index, quantity in enumerate(FIT_QUANTITIES)
        for channel, values in zip(source.channels, fit[:, index] * units.get(quantity, 1.0), strict=True)
    }


def _multi_columns(measured: Measurement, source: Source, valid: Bool[np.ndarray, "event channel"]) -> Columns:
    """All channels are fitted together, so a fault in one spoils all. The delay and χ² stay, as they show why."""
    events, _, count = measured.amplitudes.shape
    if not count:
        return {}
    amplitudes = _by_column(measured.amplitudes)
    amplitudes *= np.where(valid, source.units, np.nan).T[:, None]
    return {
        **dict(zip(amplitude_names(source.channels, count), amplitudes.reshape(-1, events), strict=True)),
        FIT_DELAY: measured.delay.astype(np.float64) / source.sample_rate_hz,
        FIT_CHI2: measured.chi2.astype(np.float64),
    }


def _by_column(values: Float[np.ndarray, "event channel quantity"]) -> Float[np.ndarray, "channel quantity event"]:
    """A copy in which each column's values lie together, as pandas keeps them."""
    return values.transpose(1, 2, 0).astype(np.float64, order="C")
