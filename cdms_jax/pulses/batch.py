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
        result = on_device(sent, undelayed, filters, windows, len(some))
        return runtime.take(jax.device_get(result), slice(len(some)))

    size = runtime.piece_size(len(traces), events_per_call(*traces.shape[1:]))
    pieces = list(_batches(size, _CHUNKS_A_CALL if runtime.on_cpu() else 1).map(run, len(traces)))
    return pieces[0] if len(pieces) == 1 else runtime.concatenated(pieces)


def on_device(raw: Any, at_trigger: Any, filters: Filters | None, windows: Windows, real: int) -> Measurement:
    """One call's worth of events, of which the first `real` are no padding. The results stay on the device."""
    with _BUILDING:
        time = timing_kernel(windows)
        fit = fitting_kernel(windows)
    timing = time((np.int32(real), None), raw)
    if filters is None:
        return Measurement(*timing)
    fitted = fit((np.int32(real), filters), (raw, timing, at_trigger))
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
    """Compile `function(shared, event)` for a batch. It takes the number of real events beside what they share."""

    def mapped(real_and_shared: tuple[jax.Array, Any], events: Any) -> Any:
        real, shared = real_and_shared
        together = jax.vmap(functools.partial(function, shared))
        return _chunk_by_chunk(together, events, real) if runtime.on_cpu() else together(events)

    return runtime.compile_sharded(mapped, one_core=True, has_fft=has_fft)


def _chunk_by_chunk(together: Callable[[Any], Any], events: Any, real: jax.Array) -> Any:
    """As `lax.map` over chunks, but it stops after the real events, so a short batch costs little."""
    size = count_events(events) // _CHUNKS_A_CALL
    # The rows are gathered, as XLA does not vectorise a loop that also slices.
    measure_rows = jax.jit(lambda events, rows: together(gather_events(events, rows)), inline=True)
    first_rows = jnp.arange(size)

    def next_chunk(chunk: jax.Array, carry: tuple[jax.Array, Any]) -> tuple[jax.Array, Any]:
        rows, results = carry
        store = functools.partial(jax.lax.dynamic_update_index_in_dim, index=chunk, axis=0)
        return rows + size, jax.tree.map(store, results, measure_rows(events, rows))

    shapes = measure_rows.eval_shape(events, first_rows)
    blank = jax.tree.map(lambda leaf: jnp.zeros((_CHUNKS_A_CALL, *leaf.shape), leaf.dtype), shapes)
    chunks = jnp.minimum(-(-real // size), _CHUNKS_A_CALL)  # `real` counts the events of all devices
    _, results = jax.lax.fori_loop(0, chunks, next_chunk, (first_rows, blank))
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), results)


def _for_device(traces: np.ndarray, windows: Windows) -> np.ndarray:
    """Types that float32 holds exactly travel as they are. Wider ones lose their offset first."""
    native = traces.dtype.newbyteorder("=")
    if np.can_cast(native, np.float32):
        return np.asarray(traces, native)
    offset = traces[..., windows.baseline[0], None]
    with np.errstate(invalid="ignore", over="ignore"):  # infinities are flagged by the kernel
        return np.subtract(traces, offset, dtype=np.float64, out=np.empty(traces.shape, np.float32))
