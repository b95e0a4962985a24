"""HDF5 files of the pytesdaq acquisition program: one dataset an event."""

import re
import threading

import h5py
import numpy as np
from jaxtyping import Float

from cdms_jax.errors import listed, require
from cdms_jax.io.buffers import empty_aligned
from cdms_jax.io.traces.base import COUNTS, TRIGGER_FIRST, Batch, Traces, as_text, in_slices, stated_detector

_EVENT_ATTRIBUTES = {"time": "event_time", "event_number": "event_num"}
_LONGEST_UNTRIGGERED_S = 0.5
_AMPERES = "amperes"


def groups_in(file: h5py.File) -> list[str]:
    return [name for name in file if re.fullmatch(r"adc\d+", name)]


def read(file: h5py.File, name: str | None) -> Traces:
    """Traces in ADC counts, so that clipping shows. `Traces.gains` turns amplitudes into amperes."""
    group = _group(file, name)
    numbers = sorted(int(match[1]) for name in group if (match := re.fullmatch(r"event_(\d+)", name)))
    require(numbers, "holds no events.")
    _limit_header_cache(file, len(numbers))
    first = group[f"event_{numbers[0]}"]
    require(first.ndim in (1, 2), f"its events have shape {first.shape}, not (channels, samples).")
    channels, samples = (1, *first.shape)[-2:]
    _require_triggered(group, samples)
    inputs = np.ravel(group.attrs.get("adc_channel_indices", np.arange(channels)))
    require(len(inputs) == channels, f"its adc_channel_indices name {len(inputs)} inputs, for {channels} in an event.")
    gains, unit = _gains(group, inputs)
    # An input such as a TTL line has no closed-loop gain, and is no channel of the detector.
    rows = np.arange(channels) if gains is None else np.flatnonzero(np.isfinite(gains))
    attributes = {
        "channels": [_channel_name(group, index) for index in inputs[rows]],
        "sample_rate": group.attrs.get("sample_rate"),
        "pretrigger_samples": group.attrs.get("nb_samples_pretrigger") or None,
    }
    stated = {*first.attrs, *group[f"event_{numbers[-1]}"].attrs}
    kept = {column: key.encode() for column, key in _EVENT_ATTRIBUTES.items() if key in stated}
    series = {"series": float(np.ravel(file.attrs["series_num"])[0])} if "series_num" in file.attrs else {}
    turn = threading.Lock()  # or threads would hand h5py's own lock to and fro at every event

    def load(start: int, stop: int) -> Batch:
        traces = empty_aligned((stop - start, *first.shape), first.dtype)
        columns = {column: np.full(stop - start, series.get(column, np.nan)) for column in (*kept, *series)}
        with turn:
            for row, number in enumerate(numbers[start:stop]):
                # The low-level calls are several times faster than h5py's Dataset for so small a read.
                event = h5py.h5d.open(group.id, f"event_{number}".encode())
                require(event.shape == first.shape, f"event_{number} has shape {event.shape}, unlike the first.")
                event.read(h5py.h5s.ALL, h5py.h5s.ALL, traces[row])
                for column, key in kept.items():
                    if not h5py.h5a.exists(event, key):
                        continue
                    attribute = h5py.h5a.open(event, key)
                    require(attribute.shape in ((), (1,)), f"event_{number} has more than one {key.decode()}.")
                    attribute.read(columns[column][row : row + 1])
        traces = traces.reshape(-1, channels, samples)
        return Batch(traces if len(rows) == channels else traces[:, rows], columns)

    traces = Traces(
        "pytesdaq",
        len(numbers),
        len(rows),
        samples,
        first.dtype,
        stated_detector({key: value for key, value in attributes.items() if value is not None}, len(rows)),
        in_slices(load, len(numbers)),
        gains=None if gains is None else gains[rows],
        unit=unit,
    )
    if unit != _AMPERES:
        traces.notes["unit"] = f"does not state the gains that give amperes, so its amplitudes are in {unit}."
    if not name and len(groups := groups_in(file)) > 1:
        traces.notes["groups"] = f"has the groups {listed(groups)}. Only adc1 is read, unless traces.dataset is set."
    if others := [_channel_name(group, index) for index in np.delete(inputs, rows)]:
        traces.notes["left out"] = f"its input {listed(others)} has no closed-loop gain, and is left out."
    declared = int(np.ravel(group.attrs.get("nb_events", 0))[0])
    if declared > len(numbers):
        traces.notes["truncated"] = f"is truncated: it has {len(numbers)} of the {declared} events that it declares."
    return traces


def _group(file: h5py.File, name: str | None) -> h5py.Group:
    groups = groups_in(file)
    chosen = name.strip("/") if name else groups[0]
    require(
        chosen in groups and (name or len(groups) == 1 or chosen == "adc1"),
        f"holds the ADC groups {listed(groups)}. Choose one with traces.dataset.",
    )
    return file[chosen]


def _limit_header_cache(file: h5py.File, events: int) -> None:
    """HDF5 would keep every event's header, at many times its stored size. This leaves room for their names."""
    cache = file.id.get_mdc_config()
    cache.set_initial_size = True
    cache.initial_size = cache.min_size = cache.max_size = min(2**20 + 32 * events, 2**27)
    file.id.set_mdc_config(cache)


def _require_triggered(group: h5py.Group, samples: int) -> None:
    seconds = samples / float(np.ravel(group.attrs.get("sample_rate", np.inf))[0])
    require(
        seconds < _LONGEST_UNTRIGGERED_S or group.attrs.get("nb_samples_pretrigger"),
        f"has untriggered traces of {seconds:g} s. {TRIGGER_FIRST}",
    )


def _channel_name(group: h5py.Group, index: int) -> str:
    for entry in map(as_text, np.ravel(group.attrs.get(f"connection{index}", []))):
        if entry.startswith("detector:"):
            return entry.removeprefix("detector:")
    return f"CH{index}"


def _gains(group: h5py.Group, inputs: np.ndarray) -> tuple[Float[np.ndarray, " channel"] | None, str]:
    """What a count is, and in which unit: the linear term of the ADC's polynomial, over any closed-loop gain.

    An input without that gain, among others that have one, gets NaN.
    """
    polynomials = group.attrs.get("adc_conversion_factor")
    if polynomials is None:
        return None, COUNTS
    volts = np.reshape(polynomials, (len(inputs), -1))[:, 1].astype(float)
    settings = group.file.get(group.name.replace("adc", "detconfig"), group.file.get("detconfig1"))
    if settings is None or "close_loop_norm" not in settings.attrs:
        return volts, "volts"
    norms = dict(
        zip(np.ravel(settings.attrs["channel_list"]), np.ravel(settings.attrs["close_loop_norm"]), strict=True)
    )
    amperes = volts / np.array([float(norms.get(index, np.nan)) or np.nan for index in inputs])
    return (amperes, _AMPERES) if np.isfinite(amperes).any() else (None, COUNTS)
