"""An input, with its channels, sample rate and trigger settled."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cdms_jax.detector import PRETRIGGER_SAMPLES, SAMPLE_RATE_HZ, Detector
from cdms_jax.errors import blame, listed, require
from cdms_jax.extraction.triggers import pulse_offset
from cdms_jax.extraction.wiring import ABSENT, Wiring, wiring_of
from cdms_jax.io.traces import Batch, ReadSettings, Traces, open_traces
from cdms_jax.io.traces.base import Loader, from_array
from cdms_jax.pulses.settings import PulseSettings, Windows, windows_for
from cdms_jax.table.setup import Setup

Input = Path | np.ndarray


class Wired(NamedTuple):
    """An input whose wiring has been settled together with that of others."""

    item: Input
    wiring: Wiring
    pulse_offset: int


@dataclass(frozen=True)
class ExtractSettings:
    detector: Detector = field(default_factory=Detector)
    traces: ReadSettings = field(default_factory=ReadSettings)
    pulses: PulseSettings = field(default_factory=PulseSettings)
    amplitudes: bool = True  # False: times only


@dataclass(frozen=True)
class Expected:
    """The traces that a model or a calibration was made from."""

    setup: Setup
    needed: tuple[str, ...]  # the channels that new traces must have
    samples: int | None = None  # where the length must match


@dataclass(frozen=True)
class Source:
    name: str
    traces: Traces
    wiring: Wiring
    sample_rate_hz: float
    pretrigger_samples: int
    settings: ExtractSettings
    pulse_offset: int = 0  # by which the data have moved the trigger from where it was stated or assumed

    @property
    def channels(self) -> tuple[str, ...]:
        return self.wiring.channels

    @property
    def inputs(self) -> tuple[int, ...]:
        return self.wiring.rows

    @property
    def units(self) -> np.ndarray:
        """What a count of each channel is in the table's amplitudes."""
        gains = self.traces.gains
        return np.ones(len(self.channels)) if gains is None else np.abs(gains[list(self.inputs)])

    def windows(self, batch: Batch | None = None) -> Windows:
        own = batch and not self.settings.detector.pretrigger_samples and batch.pretrigger_samples
        samples = batch.traces.shape[2] if batch else self.traces.samples
        with blame(self.name):
            trigger = own + self.pulse_offset if own else self.pretrigger_samples
            return windows_for(
                self.settings.pulses, samples=samples, sample_rate_hz=self.sample_rate_hz, trigger=trigger
            )

    def load(self, loader: Loader) -> Batch:
        """A batch with our channels in our order. One that the file lacks is all zeros, like a dead one."""
        batch = loader()
        if self.inputs == tuple(range(self.traces.channels)):
            return batch
        traces = batch.traces.take(self.inputs, axis=1)
        traces[:, np.equal(self.inputs, ABSENT)] = 0
        return batch._replace(traces=traces)

    def setup(self) -> Setup:
        inputs = None if ABSENT in self.inputs else self.inputs
        return Setup(
            detector=Detector(self.channels, self.sample_rate_hz, self.pretrigger_samples, inputs),
            traces=self.settings.traces,
            pulses=self.settings.pulses,
            amplitudes=self.settings.amplitudes,
            file_channels=self.traces.channels,
            file_names=self.traces.stated.channels or (),
            ports=self.wiring.ports,
            detector_type=self.traces.detector_type,
            guessed_names=self.wiring.guessed,
        )


@contextmanager
def open_source(item: Input | Wired, settings: ExtractSettings, expected: Expected | None = None) -> Iterator[Source]:
    """Settings beat what a file states, which beats what a model expects, which beats the defaults."""
    item, settled, offset = item if isinstance(item, Wired) else (item, None, None)
    name = str(item) if isinstance(item, Path) else "traces"
    with blame(name):
        opened = (
            open_traces(item, settings.traces)
            if isinstance(item, Path)
            else nullcontext(from_array("array", item, {}, {}))
        )
    with opened as traces:
        with blame(name):
            wiring = settled or wiring_of(traces, settings.detector, expected.setup if expected else None)
            voices = (settings.detector, traces.stated, expected.setup.detector if expected else Detector())
            rate = next(filter(None, (one.sample_rate_hz for one in voices)), SAMPLE_RATE_HZ)
            trigger = next(filter(None, (one.pretrigger_samples for one in voices)), PRETRIGGER_SAMPLES)
            if offset is None:
                sought = settings.pulses.find_start and not settings.detector.pretrigger_samples
                offset = pulse_offset(traces, trigger, rate, settings.pulses) if sought else 0
            source = Source(name, traces, wiring, rate, trigger + offset, settings, offset)
            source.windows()
            if expected:
                _require_fit(source, expected)
        yield source


def _require_fit(source: Source, expected: Expected) -> None:
    absent = [name for name in expected.needed if name not in source.wiring.present]
    held = source.wiring.present or source.traces.stated.channels or ()
    require(not absent, f"lacks the channel {listed(absent)}, which is needed. It has {listed(held, 16)}.")
    rate = expected.setup.detector.sample_rate_hz or source.sample_rate_hz
    require(
        np.isclose(rate, source.sample_rate_hz, rtol=1e-6),
        f"has a sample rate of {source.sample_rate_hz:g} Hz, where {rate:g} Hz is needed.",
    )
    require(
        expected.samples in (None, source.traces.samples),
        f"has traces of {source.traces.samples} samples, but the templates have {expected.samples}.",
    )
