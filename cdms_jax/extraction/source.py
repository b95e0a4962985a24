"""An input, with its channels, sample rate and trigger settled."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from cdms_jax.detector import PRETRIGGER_SAMPLES, SAMPLE_RATE_HZ, Detector, default_channels
from cdms_jax.errors import blame, listed, require
from cdms_jax.io.traces import Batch, ReadSettings, Traces, open_traces
from cdms_jax.io.traces.base import Loader, from_array
from cdms_jax.pulses.settings import PulseSettings, Windows, windows_for
from cdms_jax.table.setup import Setup

Input = Path | np.ndarray

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExtractSettings:
    detector: Detector = field(default_factory=Detector)
    traces: ReadSettings = field(default_factory=ReadSettings)
    pulses: PulseSettings = field(default_factory=PulseSettings)
    amplitudes: bool = True  # False: times only


@dataclass(frozen=True)
class Expected:
    """The traces that a model or a calibration was made from."""

    detector: Detector
    needed: tuple[str, ...]  # the channels that new traces must have
    file_channels: int | None = None  # before `detector.inputs` chose among them
    file_names: tuple[str, ...] = ()  # what the file called those
    samples: int | None = None  # where the length must match


@dataclass(frozen=True)
class Source:
    name: str
    traces: Traces
    channels: tuple[str, ...]
    inputs: tuple[int, ...]
    sample_rate_hz: float
    pretrigger_samples: int
    settings: ExtractSettings

    def windows(self, batch: Batch | None = None) -> Windows:
        own = batch and not self.settings.detector.pretrigger_samples and batch.pretrigger_samples
        samples = batch.traces.shape[2] if batch else self.traces.samples
        with blame(self.name):
            trigger = own or self.pretrigger_samples
            return windows_for(
                self.settings.pulses, samples=samples, sample_rate_hz=self.sample_rate_hz, trigger=trigger
            )

    def load(self, loader: Loader) -> Batch:
        batch = loader()
        whole = self.inputs == tuple(range(self.traces.channels))
        return batch if whole else batch._replace(traces=batch.traces[:, list(self.inputs)])

    def setup(self) -> Setup:
        return Setup(
            detector=Detector(self.channels, self.sample_rate_hz, self.pretrigger_samples, self.inputs),
            traces=self.settings.traces,
            pulses=self.settings.pulses,
            amplitudes=self.settings.amplitudes,
            file_channels=self.traces.channels,
            file_names=self.traces.stated.channels or (),
        )


@contextmanager
def open_source(item: Input, settings: ExtractSettings, expected: Expected | None = None) -> Iterator[Source]:
    """Settings beat what a file states, which beats what a model expects, which beats the defaults."""
    name = str(item) if isinstance(item, Path) else "traces"
    with blame(name):
        opened = (
            open_traces(item, settings.traces)
            if isinstance(item, Path)
            else nullcontext(from_array("array", item, Detector(), {}))
        )
    with opened as traces:
        with blame(name):
            channels, inputs = _channel_map(traces, settings.detector, expected)
            voices = (settings.detector, traces.stated, expected.detector if expected else Detector())
            rate = next(filter(None, (one.sample_rate_hz for one in voices)), SAMPLE_RATE_HZ)
            trigger = next(filter(None, (one.pretrigger_samples for one in voices)), PRETRIGGER_SAMPLES)
            source = Source(name, traces, channels, inputs, rate, trigger, settings)
            source.windows()
            if expected:
                _require_fit(source, expected)
        yield source


def _channel_map(traces: Traces, asked: Detector, expected: Expected | None) -> tuple[tuple[str, ...], tuple[int, ...]]:
    stated, count = traces.stated.channels or (), traces.channels
    names, inputs = asked.channels, asked.inputs
    if not names and expected:
        names, inputs = _map_as_before(stated, count, expected)
    elif names and not inputs and names != stated and set(names) == set(stated):
        _log.warning(
            "The file's channels %s are matched by name. To rename them in order, set detector.inputs.",
            listed(stated, 16),
        )
    names = names or stated or default_channels(count)
    if inputs:
        require(
            max(inputs) < count, f"detector.inputs asks for input {max(inputs)}, but there are only 0 to {count - 1}."
        )
        return names, inputs
    if set(names) <= set(stated):
        return names, tuple(stated.index(name) for name in names)
    require(
        len(names) == count,
        f"has {count} channels{f' ({listed(stated, 16)})' if stated else ''}, but detector.channels names "
        f"{len(names)}. Name them all, or say which inputs they are with detector.inputs.",
    )
    return names, tuple(range(count))


def _map_as_before(
    stated: tuple[str, ...], count: int, expected: Expected
) -> tuple[tuple[str, ...], tuple[int, ...] | None]:
    """A file laid out like the earlier ones is read as they were. In any other, the names must speak for themselves."""
    trained, inputs, before = expected.detector.channels or (), expected.detector.inputs, expected.file_names
    if count == expected.file_channels and stated in ((), before):
        return trained, inputs
    renamed = before and tuple(before[index] for index in inputs or ()) != trained
    require(
        not renamed if stated else count == len(trained),
        f"has {f'the channels {listed(stated, 16)}' if stated else f'{count} unnamed channels'}, "
        "and it is not clear which of them are "
        f"the earlier data's {listed(trained, 16)}. Name them with detector.channels.",
    )
    if not stated:
        return trained, None
    return tuple(name for name in trained if name in stated) if set(expected.needed) <= set(stated) else stated, None


def _require_fit(source: Source, expected: Expected) -> None:
    absent = [name for name in expected.needed if name not in source.channels]
    require(not absent, f"lacks the channel {listed(absent)}, which is needed. It has {listed(source.channels, 16)}.")
    rate = expected.detector.sample_rate_hz or source.sample_rate_hz
    require(
        np.isclose(rate, source.sample_rate_hz, rtol=1e-6),
        f"has a sample rate of {source.sample_rate_hz:g} Hz, where {rate:g} Hz is needed.",
    )
    require(
        expected.samples in (None, source.traces.samples),
        f"has traces of {source.traces.samples} samples, but the templates have {expected.samples}.",
    )
