"""One trace's whole measurement, mapped over channels and events."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Real

from cdms_jax import runtime
from cdms_jax.features import FIT_QUANTITIES
from cdms_jax.pulses import optimal_filter
from cdms_jax.pulses.crossings import crossing_times, find_pulse
from cdms_jax.pulses.faults import find_faults
from cdms_jax.pulses.filters import lowpass, subtract_baseline
from cdms_jax.pulses.optimal_filter import Filter
from cdms_jax.pulses.settings import Windows

_CACHE_SAMPLES = 2**18  # on a CPU, so many samples are worked on together
_CHUNKS_A_CALL = 16


class Measurement(NamedTuple):
    """Of one trace, or of many with leading axes (event, channel). Times are in samples."""

    peak: Any
    times: Any  # from the peak, for each of features.CROSSINGS
    height: Any  # negative for a pulse that points down
    fit: Any  # features.FIT_QUANTITIES; NaN without a filter
    faults: Any


def measure_trace(raw: Real[Array, " sample"], optimal: Filter | None, windows: Windows) -> Measurement:
    trace = subtract_baseline(raw, windows)
    pulse = find_pulse(smoothed(trace, windows), windows)
    times = crossing_times(pulse, windows)
    if optimal is None:
        fit = jnp.full(len(FIT_QUANTITIES), jnp.nan, jnp.float32)
    else:
        fit = optimal_filter.fit(trace, pulse.polarity, optimal, windows.max_delay)
    faults = find_faults(raw, pulse, times, windows)
    return Measurement(pulse.peak, times, pulse.polarity * pulse.height, fit, faults)


def smoothed(trace: Array, windows: Windows) -> Array:
    return trace if windows.cutoff is None else lowpass(trace, cutoff=windows.cutoff, order=windows.order)


def events_per_call(channels: int, samples: int) -> int:
    on_cpu = max(1, _CACHE_SAMPLES // (channels * samples)) * _CHUNKS_A_CALL
    return runtime.batch_size(32 * channels * samples, cpu=on_cpu, most=2**27 // (channels * samples) + 1)


def measure(traces: Real[np.ndarray, "event channel sample"], filters: Filter | None, windows: Windows) -> Measurement:
    """Measure up to `events_per_call` events. Fewer are padded, so one program serves a whole run."""
    size = events_per_call(*traces.shape[1:])
    result = kernel(windows)(filters, runtime.padded(_for_device(traces, windows), size))
    return jax.tree.map(lambda leaf: np.asarray(leaf)[: len(traces)], result)


@functools.cache
def kernel(windows: Windows) -> Callable[[Filter | None, Any], Measurement]:
    def measure_events(filters: Filter | None, traces: Array) -> Measurement:
        def measure_event(event: Array) -> Measurement:
            return jax.vmap(functools.partial(measure_trace, windows=windows))(event, filters)

        if not runtime.on_cpu():
            return jax.vmap(measure_event)(traces)
        # This is lax.map, but with each chunk carried in: XLA does not vectorise a loop that also slices.
        chunks = traces.reshape(_CHUNKS_A_CALL, -1, *traces.shape[1:])
        following = (jnp.arange(_CHUNKS_A_CALL) + 1) % _CHUNKS_A_CALL
        _, results = jax.lax.scan(
            lambda chunk, index: (chunks[index], jax.vmap(measure_event)(chunk)), chunks[0], following
        )
        return jax.tree.map(lambda leaf: leaf.reshape(len(traces), *leaf.shape[2:]), results)

    return runtime.compile_sharded(measure_events)


def _for_device(traces: np.ndarray, windows: Windows) -> np.ndarray:
    """Types that float32 holds exactly travel as they are. Wider ones lose their offset first."""
    native = traces.dtype.newbyteorder("=")
    if np.can_cast(native, np.float32):
        return traces.astype(native, copy=False)
    offset = traces[..., windows.baseline[0], None]
    with np.errstate(invalid="ignore", over="ignore"):  # infinities are flagged by the kernel
        return np.subtract(traces, offset, dtype=np.float64, out=np.empty(traces.shape, np.float32))
