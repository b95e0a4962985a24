"""One extraction: several inputs, one calibration, one table."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cdms_jax.detector import Detector
from cdms_jax.errors import listed, require
from cdms_jax.extraction import measuring
from cdms_jax.extraction.columns import pulse_columns
from cdms_jax.extraction.sampling import calibration_from
from cdms_jax.extraction.source import Expected, ExtractSettings, Input, open_source
from cdms_jax.features import reasons_in, tally
from cdms_jax.io.journal import Journal, digest
from cdms_jax.io.paths import identity, require_distinct
from cdms_jax.io.traces import ReadSettings
from cdms_jax.io.traces.base import PER_EVENT
from cdms_jax.pulses import flags
from cdms_jax.pulses.calibration import Calibration
from cdms_jax.pulses.settings import PulseSettings
from cdms_jax.table.record import Part, Record
from cdms_jax.table.setup import Setup

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Extraction:
    inputs: Sequence[Input]
    settings: ExtractSettings
    expected: Expected | None
    calibration: Calibration | None
    record: Record

    def key(self, number: int) -> str:
        """An input's name in the journal. It changes with the file and with the way it is measured."""
        item = self.inputs[number]
        return digest([identity(item) if isinstance(item, Path) else number, self.record.stamp])

    def measure(self, number: int, journal: Journal) -> measuring.Summary:
        with open_source(self.inputs[number], self.settings, self.expected) as source:
            return measuring.measure_source(source, self.calibration, journal, self.key(number))

    def pieces(self, journal: Journal, labels: Sequence[Mapping[str, float]] | None = None) -> Iterator[pd.DataFrame]:
        """The table, a piece at a time. Labels given here beat a file's positions, but not its times."""
        for number in range(len(self.inputs)):
            for piece in self._pieces_of(number, journal, labels[number] if labels else {}):
                yield self.record.attach(piece)

    def _pieces_of(self, number: int, journal: Journal, labels: Mapping[str, float]) -> Iterator[pd.DataFrame]:
        key = self.key(number)
        with open_source(self.inputs[number], self.settings, self.expected) as source:
            summary = measuring.measure_source(source, self.calibration, journal, key)
        live, events, reasons = flags.live_channels(summary.activity), 0, Counter[str]()
        if summary.notes:
            _log.warning("%s: %s", source.name, summary.notes)
        if not live.all():
            _log.warning(
                "%s: channel %s is dead throughout, and its columns are NaN.",
                source.name,
                listed(np.array(source.channels)[~live], 16),
            )
        for part in measuring.parts(journal, key, summary):
            head: dict[str, Any] = {"file": source.name} if len(self.inputs) > 1 else {}
            head["event"] = events + np.arange(len(part.labels))
            own = {
                name: values
                for name, values in zip(PER_EVENT, part.labels.T, strict=True)
                if not np.isnan(values).all()
            }
            head |= own | {name: value for name, value in labels.items() if name != "time" or name not in own}
            pulses = pulse_columns(part.measured, source, live)
            reasons += reasons_in(pulses["flags"])
            events += len(part.labels)
            yield pd.DataFrame(head | pulses)
        _log.info(
            "%s: %d events; flagged: %s.",
            Path(source.name).name,
            events,
            tally(reasons),
        )
        if 2 * (reasons["off_trigger"] + reasons["early_pulse"]) > events:
            _log.warning(
                "%s: most pulses start far from the trigger at sample %d. Is detector.pretrigger_samples right?",
                source.name,
                source.pretrigger_samples,
            )


def plan(
    inputs: Sequence[Input],
    settings: ExtractSettings,
    like: Record | None = None,
    needed: tuple[str, ...] = (),
) -> Extraction:
    """Check every input before any is measured, and calibrate.

    `like` is the record of an earlier table or model, whose settings and calibration are then reused.
    `needed` are the channels that the inputs must have.
    """
    require(len(inputs), "No traces were given.")
    require_distinct([item for item in inputs if isinstance(item, Path)])
    expected, calibration = Expected(Detector(needed), needed) if needed else None, None
    if like and like.setup:
        settings, expected, calibration = _as_before(settings, like.setup, like.calibration, needed)
    layouts, simulated = [], False
    for item in inputs:
        with open_source(item, settings, expected) as source:
            layouts.append(source)
            simulated |= source.traces.simulated
    first = layouts[0]
    for other in layouts:
        require(
            (set(other.channels), other.sample_rate_hz) == (set(first.channels), first.sample_rate_hz),
            f"{other.name}: has channels {listed(other.channels, 16)} at {other.sample_rate_hz:g} Hz, but "
            f"{first.name} has {listed(first.channels, 16)} at {first.sample_rate_hz:g} Hz. Extract them apart.",
        )
    if settings.amplitudes and not calibration:
        calibration = calibration_from(inputs, settings)
    record = Record(first.setup(), calibration.to_record() if calibration else None, simulated=simulated)
    return Extraction(inputs, settings, expected, calibration, record)


def _as_before(
    settings: ExtractSettings, earlier: Setup, stored: Part | None, needed: tuple[str, ...]
) -> tuple[ExtractSettings, Expected, Calibration | None]:
    pulses = earlier.pulses
    require(
        settings.pulses in (pulses, PulseSettings()),
        "The pulses settings are those of the calibration or model that is reused, and cannot be changed.",
    )
    reading = earlier.traces if settings.traces == ReadSettings() else settings.traces
    calibration = Calibration.from_record(dict(stored)) if stored and settings.amplitudes else None
    if calibration and not needed:
        needed = tuple(name for name, count in zip(calibration.channels, calibration.pulses, strict=True) if count)
    samples = calibration.template.shape[1] if calibration else None
    expected = Expected(earlier.detector, needed, earlier.file_channels, earlier.file_names, samples)
    return replace(settings, pulses=pulses, traces=reading), expected, calibration
