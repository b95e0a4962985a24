"""What every trace reader provides."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Real

from cdms_jax.detector import Detector
from cdms_jax.errors import CdmsError, require
from cdms_jax.features import IDENTITY, TARGETS
from cdms_jax.settings import build

MOST_CHANNELS = 128
MOST_SAMPLES = 2**20
MOST_EVENT_SAMPLES = 2**22
MOST_RECORD_BYTES = 2**28
MOST_LAYOUTS = 8  # each length of trace needs its own compiled program
COUNTS = "counts"
FEWEST_SAMPLES = 32
SLAB_BYTES = 2**25
PER_EVENT = (*TARGETS, "time", *IDENTITY, "read_out")  # arrays beside the traces; NaN where a file has none
STATED = ("channels", "sample_rate", "pretrigger_samples")
PHONON_CHANNEL = r"P([A-F](?:S[12])?)"  # as the collaboration writes it
TRIGGER_FIRST = "Continuous data must be triggered first, and cut into events of one pulse each."
INDEX_BATCH = 64


@dataclass(frozen=True)
class ReadSettings:
    """Where in a file the traces are."""

    dataset: str | None = None  # HDF5 path, .npz key or ROOT tree
    branches: tuple[str, ...] | None = None  # of a ROOT tree
    detector_id: int | None = None  # in a RevD file that holds several detectors


class Batch(NamedTuple):
    traces: Real[np.ndarray, "event channel sample"]
    columns: Mapping[str, np.ndarray]
    pretrigger_samples: int | None = None  # where it may differ from event to event


Loader = Callable[[], Batch]
Index = Iterator[tuple[int, Mapping[str, np.ndarray]]]  # runs of events: how many, and their columns


@dataclass(frozen=True)
class Traces:
    """An open source of traces. `loaders(size)` yields a function for each batch, which any thread may call."""

    format: str
    events: int | None  # unknown until a stream has been read
    channels: int
    samples: int
    dtype: np.dtype
    stated: Detector
    loaders: Callable[[int], Iterator[Loader]]
    seekable: bool = True  # whether a batch that is passed over costs nothing
    gains: np.ndarray | None = None  # physical units for each count, by channel
    unit: str = COUNTS  # of the amplitudes
    ports: tuple[int, ...] = ()  # the digitiser's own number for each channel, where channels have no fixed place
    detector_type: int | None = None  # as RevD states it
    detector_id: int | None = None  # likewise
    read_index: Callable[[], Index] | None = None  # where the columns can be had without the traces
    simulated: bool = False
    notes: dict[str, str] = field(default_factory=dict)  # what reading has found amiss, by topic

    def __post_init__(self) -> None:
        require(self.dtype.kind in "iuf", f"the traces must be integers or floats, not {self.dtype}.")
        require(self.events != 0, "holds no events.")
        check_shape(self.channels, self.samples)
        names = self.stated.channels
        require(
            names is None or len(names) == self.channels,
            f"names {len(names or ())} channels, but its traces have {self.channels}. "
            "The axes must be (events, channels, samples).",
        )

    @property
    def numbered(self) -> bool:
        """Whether users know the channels by their ports, as they do RevD's channel numbers."""
        return self.detector_type is not None

    def index(self) -> Index:
        if self.read_index:
            return self.read_index()
        batches = (load() for load in self.loaders(INDEX_BATCH))
        return ((len(batch.traces), batch.columns) for batch in batches)

    def read_in_order(self) -> Traces:
        """For a compressed stream, which starts again from its beginning whenever it must go back."""

        def loaders(size: int) -> Iterator[Loader]:
            return (ready(load()) for load in self.loaders(size))

        return replace(self, loaders=loaders, seekable=False)

    def read_in_slabs(self) -> Traces:
        """For a file in which a small read costs as much as a large one."""
        event_bytes = self.channels * self.samples * self.dtype.itemsize

        def loaders(size: int) -> Iterator[Loader]:
            for load in self.loaders(size * max(1, SLAB_BYTES // (size * event_bytes))):
                yield from split(load(), size)

        return replace(self, loaders=loaders, seekable=False)


def ready(batch: Batch) -> Loader:
    return lambda: batch


def check_shape(channels: int, samples: int) -> None:
    require(
        samples <= MOST_SAMPLES,
        f"has traces of {samples:,} samples, beyond the limit of {MOST_SAMPLES:,}. {TRIGGER_FIRST}",
    )
    require(
        samples >= max(FEWEST_SAMPLES, channels) and 0 < channels <= MOST_CHANNELS,
        f"has events of {channels} channels by {samples} samples. The axes must be (events, channels, samples), "
        f"with at most {MOST_CHANNELS} channels and at least {FEWEST_SAMPLES} samples: are they swapped?",
    )
    require(
        channels * samples <= MOST_EVENT_SAMPLES,
        f"has events of {channels} channels by {samples:,} samples, beyond the limit of {MOST_EVENT_SAMPLES:,} in all.",
    )


def from_array(
    format: str, array: Any, attributes: Mapping[str, Any], columns: Mapping[str, Any], *, simulated: bool = False
) -> Traces:
    """Traces from anything with a shape and a dtype that can be sliced along its first axis."""
    shape: tuple[int, ...] = array.shape or ()
    require(
        len(shape) in (2, 3),
        f"the traces have shape {shape}, but the axes must be (events, channels, samples), or (events, samples).",
    )
    # An array called time or x may as well be the samples' axis, and is then none of our business.
    per_event = ((), (1,), shape[:1], (shape[0], 1))
    fitting = {name: one for name, one in columns.items() if one.shape in per_event and one.dtype.kind in "iuf"}
    require("y" in fitting or "y" not in columns, f"y must hold one number for each of the {shape[0]} events.")

    def labels(start: int, stop: int) -> dict[str, np.ndarray]:
        return {
            name: np.broadcast_to(np.ravel(values[start:stop] if values.size > 1 else values), stop - start)
            for name, values in fitting.items()
        }

    def load(start: int, stop: int) -> Batch:
        return Batch(np.asarray(array[start:stop]).reshape(-1, channels, samples), labels(start, stop))

    def index() -> Index:
        yield events, labels(0, events)

    events, channels, samples = shape if len(shape) == 3 else (shape[0], 1, shape[1])
    stated = stated_detector(attributes, channels)
    loaders = in_slices(load, events)
    return Traces(
        format, events, channels, samples, np.dtype(array.dtype), stated, loaders, read_index=index, simulated=simulated
    )


def in_slices(load: Callable[[int, int], Batch], events: int) -> Callable[[int], Iterator[Loader]]:
    def loaders(size: int) -> Iterator[Loader]:
        for start in range(0, events, size):
            yield lambda start=start: load(start, min(start + size, events))  # type: ignore[misc]

    return loaders


def split(batch: Batch, size: int) -> Iterator[Loader]:
    for start in range(0, len(batch.traces), size):
        columns = {name: values[start : start + size] for name, values in batch.columns.items()}
        yield ready(Batch(batch.traces[start : start + size], columns))


def stated_detector(attributes: Mapping[str, Any], count: int) -> Detector:
    """The detector of `count` channels that a file's `channels`, `sample_rate` and `pretrigger_samples` describe."""
    values: dict[str, Any] = {}
    if "channels" in attributes:
        names = [as_text(name) for name in np.ravel(attributes["channels"])]
        if len(names) == 1 and count != 1:  # "A,B,C" or "ABC"
            names = names[0].replace(",", " ").split()
            names = list(names[0]) if len(names) == 1 and names[0].isalpha() else names
        # Channels are often called PAS1 and so on, and columns add that P themselves.
        values["channels"] = [re.sub(f"^{PHONON_CHANNEL}$", r"\1", re.sub(r"\W", "_", name.strip())) for name in names]
    for key, setting in (("sample_rate", "sample_rate_hz"), ("pretrigger_samples", "pretrigger_samples")):
        if key in attributes:
            distinct = np.unique(attributes[key])
            require(len(distinct) == 1, f"its {key} must be one number.")
            values[setting] = distinct[0].item() if isinstance(distinct[0], np.generic) else distinct[0]
    try:
        return build(Detector, values, "detector.")
    except CdmsError as error:
        raise CdmsError(f"what it states about itself is impossible: {error}") from error


def whole_if_possible(values: np.ndarray) -> np.ndarray:
    """Numbers that identify events, which some formats keep as floats."""
    whole = (np.abs(values) < 2**63).all() and (values == np.round(values)).all()
    return values.astype(np.int64) if whole else values


def as_text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
