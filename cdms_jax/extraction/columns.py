"""From measurements in samples to the feature table's columns in seconds."""

import numpy as np
from jaxtyping import Bool

from cdms_jax.detector import reference_channel
from cdms_jax.extraction.source import Source
from cdms_jax.features import CROSSINGS, FIT_QUANTITIES, TIME_ZERO, column
from cdms_jax.pulses import flags
from cdms_jax.pulses.batch import Measurement
from cdms_jax.pulses.faults import Fault

# With these faults a trace's times are still true, as far as it has them.
_TIMES_HOLD = (0, Fault.OFF_TRIGGER, Fault.MISSING_CROSSING)
_FIT_HOLDS = (0, Fault.MISSING_CROSSING)


def pulse_columns(measured: Measurement, source: Source, live: Bool[np.ndarray, " channel"]) -> dict[str, np.ndarray]:
    """`flags`, then the amplitudes, the times and the rest of the fit. What a fault spoils is NaN."""
    channels, rate = source.channels, source.sample_rate_hz
    verdict = flags.verdicts(measured.faults) * live
    times = measured.times + measured.peak[..., None].astype(np.float64)
    times[~(np.isin(verdict, _TIMES_HOLD) & live)] = np.nan
    reference = channels.index(reference_channel(tuple(np.array(channels)[live])))
    times = (times - times[:, reference, CROSSINGS.index(TIME_ZERO), None, None]) / rate
    timing = {
        column(name, crossing): times[:, row, level]
        for row, name in enumerate(channels)
        for level, crossing in enumerate(CROSSINGS)
    }
    if not source.settings.amplitudes:
        return {"flags": flags.describe(verdict, channels), **timing}

    gains = np.ones(len(channels)) if source.traces.gains is None else np.abs(source.traces.gains[list(source.inputs)])
    units = {"amp": gains, "integral": gains, "delay": 1 / rate, "chi2": 1.0}
    verdict[(verdict == 0) & live & ~np.isfinite(measured.fit).all(axis=2)] = Fault.NO_TEMPLATE
    fit = np.where((np.isin(verdict, _FIT_HOLDS) & live)[..., None], measured.fit.astype(np.float64), np.nan)
    amplitudes, *rest = (
        dict(zip((column(name, quantity) for name in channels), (fit[..., index] * units[quantity]).T, strict=True))
        for index, quantity in enumerate(FIT_QUANTITIES)
    )
    others = {name: values for quantity in rest for name, values in quantity.items()}
    return {"flags": flags.describe(verdict, channels), **amplitudes, **timing, **others}
