"""One extraction: several inputs, one calibration, one table."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cdms_jax import runtime
from cdms_jax.detector import Detector
from cdms_jax.errors import listed, require
from cdms_jax.extraction import measuring
from cdms_jax.extraction.columns import pulse_columns
from cdms_jax.extraction.identity import event_columns, trigger_flags
from cdms_jax.extraction.sampling import calibration_from
from cdms_jax.extraction.source import Expected, ExtractSettings, Input, Source, Wired, open_source
from cdms_jax.extraction.wiring import together
from cdms_jax.features import reasons_in, tally
from cdms_jax.io.journal import Journal, digest
from cdms_jax.io.paths import identity, require_distinct
from cdms_jax.io.traces import ReadSettings
from cdms_jax.pulses import flags
from cdms_jax.pulses.calibration import Calibration
from cdms_jax.pulses.settings import PulseSettings
from cdms_jax.table.record import Part, Record
from cdms_jax.table.setup import Setup

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Extraction:
    inputs: Sequence[Wired]
    settings: ExtractSettings
    expected: Expected | None
    calibration: Calibration | None
    record: Record

    def key(self, number: int) -> str:
        """An input's name in the journal. It changes with the file and with the way it is measured."""
        item, wiring, _ = self.inputs[number]
        return digest([identity(item) if isinstance(item, Path) else number, wiring.rows, self.record.stamp])

    def measure(self, number: int, journal: Journal) -> measuring.Summary:
        with open_source(self.inputs[number], self.settings, self.expected) as source:
            return measuring.measure_source(source, self.calibration, journal, self.key(number))

    def pieces(self, journal: Journal, labels: Sequence[Mapping[str, float]] | None = None) -> Iterator[pd.DataFrame]:
        """The table, a piece at a time."""
        for number in range(len(self.inputs)):
            for piece in self._pieces_of(number, journal, labels[number] if labels else {}):
                yield self.record.attach(piece)

    def _pieces_of(self, number: int, journal: Journal, labels: Mapping[str, float]) -> Iterator[pd.DataFrame]:
        key = self.key(number)
        with open_source(self.inputs[number], self.settings, self.expected) as source:
            summary = measuring.measure_source(source, self.calibration, journal, key)
        live = flags.live_channels(summary.activity)
        _warn_of_oddities(source, summary.notes, live)

        def tabulated(part: measuring.Part) -> pd.DataFrame:
            pulses = pulse_columns(part.measured, source, live, part.is_random)
            pulses["flags"] = trigger_flags(part.labels, pulses["flags"])
            head: dict[str, Any] = {"file": source.name} if len(self.inputs) > 1 else {}
            head["event"] = np.arange(len(part.labels))
            return pd.DataFrame(head | event_columns(part.labels, labels) | pulses)

        events = 0
        reasons = Counter[str]()
        for piece in runtime.in_threads(tabulated, measuring.parts(journal, key, summary)):
            piece["event"] += events
            reasons += reasons_in(piece["flags"].to_numpy())
            events += len(piece)
            yield piece
        _report_flags(source, events, reasons)


def _warn_of_oddities(source: Source, notes: str, live: np.ndarray) -> None:
    if notes:
        _log.warning("%s: %s", source.name, notes)
    if source.pulse_offset:
        _log.warning(
            "%s: its pulses start at sample %d, not %d, and are measured there.",
            source.name,
            source.pretrigger_samples,
            source.pretrigger_samples - source.pulse_offset,
        )
    if not live.all():
        _log.warning(
            "%s: channel %s is dead throughout, or missing, and its columns are NaN.",
            source.name,
            listed(np.array(source.channels)[~live], 16),
        )


def _report_flags(source: Source, events: int, reasons: Counter[str]) -> None:
    _log.info("%s: %d events; flagged: %s.", Path(source.name).name, events, tally(reasons))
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
    expected = Expected(Setup(Detector(needed)), needed) if needed else None
    calibration = None
    if like and like.setup:
        settings, expected, calibration = _as_before(settings, like.setup, like.calibration, needed)
    sources = []
    for item in inputs:
        with open_source(item, settings, expected) as source:
            sources.append(source)
    first = sources[0]
    _require_alike(sources)
    wirings = together({source.name: (source.traces, source.wiring) for source in sources})
    wired = [Wired(*one) for one in zip(inputs, wirings, (source.pulse_offset for source in sources), strict=True)]
    if first.traces.ports and first.wiring.guessed:
        _log.warning(
            "%s: does not state its wiring, so the names %s only tell its channels apart. Maps need the true ones: "
            "set detector.channels.",
            first.name,
            listed(first.channels, 16),
        )
    stored = like.calibration if like and calibration else None  # as it is, so that its digest stays
    if settings.amplitudes and not calibration:
        calibration = calibration_from(wired, settings)
        stored = calibration.to_record()
    record = Record(
        replace(first, wiring=wirings[0]).setup(),
        stored,
        simulated=any(source.traces.simulated for source in sources),
    )
    return Extraction(wired, settings, expected, calibration, record)


def _require_alike(sources: list[Source]) -> None:
    first, *others = sources
    for other in others:
        require(
            other.sample_rate_hz == first.sample_rate_hz,
            f"{other.name}: is sampled at {other.sample_rate_hz:g} Hz, but {first.name} at "
            f"{first.sample_rate_hz:g} Hz. Extract them apart.",
        )
        require(
            other.traces.unit == first.traces.unit or not first.settings.amplitudes,
            f"{other.name}: gives amplitudes in {other.traces.unit}, but {first.name} in {first.traces.unit}. "
            "Extract them apart.",
        )
    detectors = sorted({source.traces.detector_id for source in sources if source.traces.detector_id is not None})
    if len(detectors) > 1:
        _log.warning("The files are of the detectors %s, and are measured as if of one.", listed(detectors))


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
    expected = Expected(earlier, needed, samples)
    return replace(settings, pulses=pulses, traces=reading), expected, calibration
