"""The measurement of one event, mapped over many."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Real

from cdms_jax import runtime
from cdms_jax.pulses.event import Filters, Measurement, Timing, fit_event, time_event
from cdms_jax.pulses.settings import Windows
from cdms_jax.pulses.uncopied import Uncopied, count_events, gather_events

_CACHE_SAMPLES = 5 * 2**16  # on a CPU, so many samples are worked on together
_CHUNKS_A_CALL = 32  # the pages of a larger buffer go back to the system after each call
_BYTES_A_SAMPLE = 32  # that the kernels need while they work
_MOST_SAMPLES_A_CALL = 2**27

_BUILDING = threading.Lock()  # or threads that start together would each build a kernel, and compile it

Kernel = Callable[[Any, Any], Any]


def events_per_call(channels: int, samples: int) -> int:
    size = channels * samples
    on_cpu = max(1, _CACHE_SAMPLES // size) * _CHUNKS_A_CALL
    return runtime.batch_size(_BYTES_A_SAMPLE * size, cpu=on_cpu, most=_MOST_SAMPLES_A_CALL // size + 1)


def measure(
    traces: Real[np.ndarray, "event channel sample"],
    filters: Filters | None,
    windows: Windows,
    at_trigger: Bool[np.ndarray, " event"] | None = None,
) -> Measurement:
    """Measure any number of events. Those `at_trigger` are fitted without a delay."""
    fixed = np.zeros(len(traces), bool) if at_trigger is None else at_trigger

    def run(events: slice, size: int) -> Measurement:
        some = traces[events]
        raw, undelayed = runtime.padded((_for_device(some, windows), fixed[events]), size)
        on_one_cpu = runtime.on_cpu() and jax.local_device_count() == 1
        sent, undelayed = (Uncopied.of(raw), undelayed) if on_one_cpu else runtime.to_devices_split((raw, undelayed))
        result = on_device(sent, undelayed, filters, windows)
        return runtime.take(jax.device_get(result), slice(len(some)))

    size = runtime.piece_size(len(traces), events_per_call(*traces.shape[1:]))
    pieces = list(_batches(size, _CHUNKS_A_CALL if runtime.on_cpu() else 1).map(run, len(traces)))
    return pieces[0] if len(pieces) == 1 else runtime.concatenated(pieces)


def on_device(raw: Any, at_trigger: Any, filters: Filters | None, windows: Windows) -> Measurement:
    """One call's worth of events. The results stay on the device."""
    with _BUILDING:
        time = timing_kernel(windows)
        fit = fitting_kernel(windows)
    timing = time(None, raw)
    if filters is None:
        return Measurement(*timing)
    fitted = fit(filters, (raw, timing, at_trigger))
    return fitted._replace(peak=timing.peak, times=timing.times, height=timing.height)


@functools.cache
def timing_kernel(windows: Windows) -> Kernel:
    return _over_events(lambda _, raw: time_event(raw, windows))


@functools.cache
def fitting_kernel(windows: Windows) -> Kernel:
    """A program of its own, so that calibration and `amplitudes=false` share the one for timing."""

    def fit(filters: Filters, event: tuple[Any, Timing, Any]) -> Measurement:
        return fit_event(*event, filters, windows)._replace(peak=None, times=None, height=None)  # those are unchanged

    return _over_events(fit, has_fft=True)


@functools.cache
def _batches(size: int, fewest: int) -> runtime.Batches:
    """Kept, so that a device that has run out of memory is not asked for as much again."""
    return runtime.Batches(size, fewest)


def _over_events(function: Kernel, *, has_fft: bool = False) -> Kernel:
    """Compile `function(shared, event)` for a batch of events."""

    def mapped(shared: Any, events: Any) -> Any:
        together = jax.vmap(functools.partial(function, shared))
        if not runtime.on_cpu():
            return together(events)
        size = count_events(events) // _CHUNKS_A_CALL

        # This is lax.map over chunks, but with their rows gathered: XLA does not vectorise a loop that also slices.
        def next_chunk(rows: jax.Array, _: None) -> tuple[jax.Array, Any]:
            return rows + size, together(gather_events(events, rows))

        _, results = jax.lax.scan(next_chunk, jnp.arange(size), length=_CHUNKS_A_CALL)
        return jax.tree.map(lambda leaf: leaf.reshape(_CHUNKS_A_CALL * size, *leaf.shape[2:]), results)

    return runtime.compile_sharded(mapped, one_core=True, has_fft=has_fft)


def _for_device(traces: np.ndarray, windows: Windows) -> np.ndarray:
    """Types that float32 holds exactly travel as they are. Wider ones lose their offset first."""
    native = traces.dtype.newbyteorder("=")
    if np.can_cast(native, np.float32):
        return np.asarray(traces, native)
    offset = traces[..., windows.baseline[0], None]
    with np.errstate(invalid="ignore", over="ignore"):  # infinities are flagged by the kernel
        return np.subtract(traces, offset, dtype=np.float64, out=np.empty(traces.shape, np.float32))
