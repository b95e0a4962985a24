"""HDF5 files of the pytesdaq acquisition program: one dataset an event."""

import re
import threading

import h5py
import numpy as np

from cdms_jax.errors import require
from cdms_jax.io.traces.base import Batch, Traces, as_text, in_slices, stated_detector

GROUP = "adc1"


def read(file: h5py.File) -> Traces:
    """Traces in ADC counts, so that clipping shows. `Traces.gains` turns amplitudes into amperes."""
    group = file[GROUP]
    numbers = sorted(int(match[1]) for name in group if (match := re.fullmatch(r"event_(\d+)", name)))
    require(numbers, "holds no events.")
    # HDF5 would keep every event's header, at many times its stored size. This leaves room for their names.
    cache = file.id.get_mdc_config()
    cache.set_initial_size = True
    cache.initial_size = cache.min_size = cache.max_size = min(2**20 + 32 * len(numbers), 2**27)
    file.id.set_mdc_config(cache)
    first = group[f"event_{numbers[0]}"]
    require(first.ndim == 2, f"its events have shape {first.shape}, not (channels, samples).")
    inputs = np.ravel(group.attrs.get("adc_channel_indices", np.arange(first.shape[0])))
    attributes = {"channels": [_channel_name(group, index) for index in inputs] if len(inputs) > 1 else None}
    attributes["sample_rate"] = group.attrs.get("sample_rate")
    attributes["pretrigger_samples"] = group.attrs.get("nb_samples_pretrigger") or None
    timed = "event_time" in first.attrs

    turn = threading.Lock()  # or threads would hand h5py's own lock to and fro at every event

    def load(start: int, stop: int) -> Batch:
        with turn:
            return load_events(start, stop)

    def load_events(start: int, stop: int) -> Batch:
        traces, times = np.empty((stop - start, *first.shape), first.dtype), np.empty(stop - start)
        for row, number in enumerate(numbers[start:stop]):
            # The low-level calls are several times faster than h5py's Dataset for so small a read.
            event = h5py.h5d.open(group.id, f"event_{number}".encode())
            require(event.shape == first.shape, f"event_{number} has shape {event.shape}, unlike the first.")
            event.read(h5py.h5s.ALL, h5py.h5s.ALL, traces[row])
            if timed:
                h5py.h5a.open(event, b"event_time").read(times[row : row + 1])
        return Batch(traces, {"time": times} if timed else {})

    stated = stated_detector({key: value for key, value in attributes.items() if value is not None})
    channels, samples = first.shape
    loaders = in_slices(load, len(numbers))
    traces = Traces(
        "pytesdaq", len(numbers), channels, samples, first.dtype, stated, loaders, gains=_gains(file, inputs)
    )
    declared = int(np.ravel(group.attrs.get("nb_events", 0))[0])
    if declared > len(numbers):
        traces.notes["truncated"] = f"is truncated: it has {len(numbers)} of the {declared} events that it declares."
    return traces


def _channel_name(group: h5py.Group, index: int) -> str:
    for entry in map(as_text, np.ravel(group.attrs.get(f"connection{index}", []))):
        if entry.startswith("detector:"):
            return entry.removeprefix("detector:")
    return f"CH{index}"


def _gains(file: h5py.File, inputs: np.ndarray) -> np.ndarray | None:
    """Amperes for each count: the linear term of the ADC's polynomial over the closed-loop gain."""
    polynomials = file[GROUP].attrs.get("adc_conversion_factor")
    settings = file["detconfig1"].attrs if "detconfig1" in file else {}
    if polynomials is None:
        return None
    volts = np.reshape(polynomials, (len(inputs), -1))[:, 1]
    if "close_loop_norm" not in settings:
        return volts
    norms = dict(zip(np.ravel(settings["channel_list"]), np.ravel(settings["close_loop_norm"]), strict=True))
    return volts / np.array([float(norms[index]) for index in inputs])
