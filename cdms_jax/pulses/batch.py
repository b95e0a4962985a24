"""The measurement of one event, mapped over many."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Real

from cdms_jax import runtime
from cdms_jax.pulses.event import Filters, Measurement, fit_event, time_event
from cdms_jax.pulses.settings import Windows

_CACHE_SAMPLES = 2**18  # on a CPU, so many samples are worked on together
_CHUNKS_A_CALL = 16
_BYTES_A_SAMPLE = 32  # that the kernels need while they work
_MOST_SAMPLES_A_CALL = 2**27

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
    size = events_per_call(*traces.shape[1:])
    pieces = [
        _measure_some(traces[start : start + size], fixed[start : start + size], filters, windows, size)
        for start in range(0, len(traces), size)
    ]
    return pieces[0] if len(pieces) == 1 else runtime.concatenated(pieces)


def on_device(raw: Any, at_trigger: Any, filters: Filters | None, windows: Windows) -> Measurement:
    """One call's worth of events. The results stay on the device."""
    timing = timing_kernel(windows)(None, raw)
    return fitting_kernel(windows)(filters, (raw, timing, at_trigger)) if filters else Measurement(*timing)


@functools.cache
def timing_kernel(windows: Windows) -> Kernel:
    return _over_events(lambda _, raw: time_event(raw, windows))


@functools.cache
def fitting_kernel(windows: Windows) -> Kernel:
    """A program of its own, so that calibration and `amplitudes=false` share the one for timing."""
    return _over_events(lambda filters, event: fit_event(*event, filters, windows))


def _measure_some(
    traces: np.ndarray, at_trigger: np.ndarray, filters: Filters | None, windows: Windows, size: int
) -> Measurement:
    """A short batch is padded, so that one program serves a whole run."""
    raw = runtime.padded(_for_device(traces, windows), size)
    result = on_device(raw, runtime.padded(at_trigger, size), filters, windows)
    return jax.tree.map(lambda leaf: np.asarray(leaf)[: len(traces)], result)


def _over_events(function: Kernel) -> Kernel:
    """Compile `function(shared, event)` for a batch of events."""

    def mapped(shared: Any, events: Any) -> Any:
        together = jax.vmap(functools.partial(function, shared))
        if not runtime.on_cpu():
            return together(events)
        # This is lax.map, but with each chunk carried in: XLA does not vectorise a loop that also slices.
        chunks = jax.tree.map(lambda leaf: leaf.reshape(_CHUNKS_A_CALL, -1, *leaf.shape[1:]), events)
        following = (jnp.arange(_CHUNKS_A_CALL) + 1) % _CHUNKS_A_CALL
        _, results = jax.lax.scan(
            lambda chunk, index: (runtime.take(chunks, index), together(chunk)), runtime.take(chunks, 0), following
        )
        return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), results)

    return runtime.compile_sharded(mapped)


def _for_device(traces: np.ndarray, windows: Windows) -> np.ndarray:
    """Types that float32 holds exactly travel as they are. Wider ones lose their offset first."""
    native = traces.dtype.newbyteorder("=")
    if np.can_cast(native, np.float32):
        return traces.astype(native, copy=False)
    offset = traces[..., windows.baseline[0], None]
    with np.errstate(invalid="ignore", over="ignore"):  # infinities are flagged by the kernel
        return np.subtract(traces, offset, dtype=np.float64, out=np.empty(traces.shape, np.float32))
