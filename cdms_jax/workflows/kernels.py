"""The measurement as pure JAX functions, for use under `jax.jit`, `jax.vmap` and `jax.grad`."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, Real

from cdms_jax.detector import PRETRIGGER_SAMPLES, SAMPLE_RATE_HZ, reference_channel
from cdms_jax.errors import require
from cdms_jax.features import CROSSINGS, FIT_CHI2, FIT_DELAY, FIT_QUANTITIES, TIME_ZERO, amplitude_names, column
from cdms_jax.pulses import event, flags
from cdms_jax.pulses.calibration import Calibration
from cdms_jax.pulses.event import Measurement
from cdms_jax.pulses.settings import PulseSettings, windows_for
from cdms_jax.settings import build
from cdms_jax.workflows.extract import Earlier, record_with_calibration


class TraceMeasurement(NamedTuple):
    crossings: Float[Array, " level"]  # r10 to f20, in seconds from the trigger; NaN where there is none
    height: Float[Array, ""]  # of the filtered pulse; negative if it points down
    flag_mask: Int[Array, ""]  # 0 for a clean pulse


def measure_trace(
    trace: Real[ArrayLike, " sample"],
    *,
    sample_rate_hz: float = SAMPLE_RATE_HZ,
    pretrigger_samples: int = PRETRIGGER_SAMPLES,
    pulses: Mapping[str, Any] | None = None,
) -> TraceMeasurement:
    """The 16 crossings, the height and the flags of one channel's trace.

    The keywords are plain Python values: under `jax.jit`, bind them with `functools.partial`.
    """
    raw = _samples(trace)
    require(raw.ndim == 1, f"measure_trace takes one trace, not an array of shape {raw.shape}. Use jax.vmap for more.")
    settings = build(PulseSettings, pulses, "pulses.")
    windows = windows_for(settings, samples=len(raw), sample_rate_hz=sample_rate_hz, trigger=pretrigger_samples)
    timing = event.measure_trace(raw, windows)
    crossings = (timing.peak - pretrigger_samples + timing.times) / sample_rate_hz
    return TraceMeasurement(crossings, timing.height, _flag_mask(timing.faults[None], np.ones(1, bool)))


def event_function(like: Earlier) -> Callable[[Real[ArrayLike, "channel sample"]], dict[str, Array]]:
    """The function that measures one event as the traces of a table or a run were measured.

    It takes the channels in the order of `calibration_of(like).channels`, and returns that table's pulse columns
    and `flag_mask`. Unlike the table it leaves a flagged event's values in, and its amplitudes are in counts.
    """
    record = record_with_calibration(like)
    calibration = Calibration.from_record(record.calibration or {})
    shape = calibration.template.shape
    windows = windows_for(
        record.setup.pulses if record.setup else PulseSettings(),
        samples=shape[1],
        sample_rate_hz=calibration.sample_rate_hz,
        trigger=calibration.pretrigger_samples,
    )
    filters = calibration.filters(calibration.channels, windows)
    live = calibration.pulses > 0
    require(live.any(), "The calibration has no template, as its traces held no pulse.")

    def measure_event(traces: Real[ArrayLike, "channel sample"]) -> dict[str, Array]:
        raw = _samples(traces)
        require(raw.shape == shape, f"One event has the shape {shape}, not {raw.shape}. Use jax.vmap for more.")
        measured = event.fit_event(raw, event.time_event(raw, windows), jnp.asarray(False), filters, windows)
        return _columns(measured, calibration) | {"flag_mask": _flag_mask(measured.faults, live)}

    return measure_event


def _samples(traces: Real[ArrayLike, "*channels sample"]) -> Array:
    """Integers that float32 cannot hold exactly lose their offset first."""
    if isinstance(traces, np.ndarray):
        traces = traces.astype(traces.dtype.newbyteorder("="), copy=False)
    raw = jnp.asarray(traces)
    if raw.ndim and jnp.issubdtype(raw.dtype, jnp.integer) and not np.can_cast(raw.dtype, np.float32):
        return (raw - raw[..., :1]).astype(f"int{8 * raw.dtype.itemsize}").astype(jnp.float32)
    return raw


def _columns(measured: Measurement, calibration: Calibration) -> dict[str, Array]:
    channels = calibration.channels
    rate = calibration.sample_rate_hz
    reference = channels.index(reference_channel(tuple(np.array(channels)[calibration.pulses > 0])))
    samples = (measured.peak - measured.peak[reference])[:, None] + measured.times
    times = (samples - samples[reference, CROSSINGS.index(TIME_ZERO)]) / rate
    single = measured.fit / np.where(np.equal(FIT_QUANTITIES, "delay"), rate, 1).astype(np.float32)[None]
    names = [column(channel, quantity) for channel in channels for quantity in (*CROSSINGS, *FIT_QUANTITIES)]
    columns = dict(zip(names, jnp.hstack([times, single]).ravel(), strict=True))
    if calibration.basis is None:
        return columns
    amplitudes = zip(amplitude_names(channels, calibration.basis.count), measured.amplitudes.ravel(), strict=True)
    return columns | dict(amplitudes) | {FIT_DELAY: measured.delay / rate, FIT_CHI2: measured.chi2}


def _flag_mask(faults: Int[Array, " channel"], live: np.ndarray) -> Int[Array, ""]:
    return jnp.bitwise_or.reduce(flags.verdicts(faults[None])[0] * live)
