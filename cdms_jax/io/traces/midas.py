"""SuperCDMS MIDAS files, as batches of one detector's events."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt16

from cdms_jax.detector import REVD_WIRING, Detector, by_side, is_random, is_test_signal
from cdms_jax.errors import CdmsError, listed, require
from cdms_jax.io.buffers import empty_aligned
from cdms_jax.io.paths import identity
from cdms_jax.io.traces.base import (
    FEWEST_SAMPLES,
    INDEX_BATCH,
    MOST_LAYOUTS,
    Batch,
    Index,
    Loader,
    ReadSettings,
    Traces,
    check_shape,
)
from cdms_jax.io.traces.midas_frame import read_triggers
from cdms_jax.io.traces.midas_words import SAMPLE_BYTES, Layout, Trigger

_SURVEYED_PHYSICS = 16
_MOST_SURVEYED = 4096  # a series can open with thousands of randoms
_FILE_NAME = re.compile(r"(?<!\d)(\d{8})_(\d{4}|\d{6})_F(\d{4})(?!\d)")  # site and date, time of day, dump
_EVENTS_A_DUMP = 10_000  # CDMSBats numbers RevC events from the dump's number times this


class _Survey(NamedTuple):
    """What a file's first physics triggers have."""

    ports: tuple[int, ...]
    layout: Layout
    detector_type: int | None
    detector_id: int | None


@contextmanager
def open_midas(path: Path, settings: ReadSettings) -> Iterator[Traces]:
    survey = _survey(path, settings.detector_id, *identity(path))
    ports, names = _wiring(survey)
    notes: dict[str, str] = {}

    def groups(size: int) -> Iterator[list[Trigger]]:
        triggers = _identified(
            _of_detector(read_triggers(path, settings.detector_id, notes), settings.detector_id), path
        )
        layouts = set()
        for layout, alike in itertools.groupby((_checked(one, survey) for one in triggers), lambda one: one.layout):
            layouts.add(layout)
            require(len(layouts) <= MOST_LAYOUTS, f"has events of more than {MOST_LAYOUTS} different lengths.")
            check_shape(len(ports), layout.samples)
            while some := list(itertools.islice(alike, max(1, size * survey.layout.samples // layout.samples))):
                yield some

    def loaders(size: int) -> Iterator[Loader]:
        return (functools.partial(_batch, some, ports, path) for some in groups(size))

    def index() -> Index:
        return ((len(some), _columns(some, ports, path)) for some in groups(INDEX_BATCH))

    yield Traces(
        "MIDAS RevC" if survey.detector_type is None else f"MIDAS RevD, detector type {survey.detector_type}",
        None,
        len(ports),
        survey.layout.samples,
        np.dtype(np.uint16),
        Detector(names, survey.layout.sample_rate_hz, survey.layout.pretrigger_samples),
        loaders,
        seekable=False,
        ports=ports,
        detector_type=survey.detector_type,
        detector_id=None if survey.detector_type is None else survey.detector_id,
        read_index=index,
        notes=notes,
    )


@functools.lru_cache(maxsize=1024)
def _survey(path: Path, detector_id: int | None, *version: object) -> _Survey:
    """A job opens each file several times. `version` changes with the file."""
    notes: dict[str, str] = {}
    physics: list[_Survey] = []
    others: list[_Survey] = []
    with closing(read_triggers(path, detector_id, notes)) as triggers:
        read_out = (one for one in _of_detector(triggers, detector_id) if one.layout.samples >= FEWEST_SAMPLES)
        for one in itertools.islice(read_out, _MOST_SURVEYED):
            kind = others if is_random(one.trigger_type) or is_test_signal(one.trigger_type) else physics
            kind.append(_Survey(tuple(one.traces), one.layout, one.detector_type, one.detector))
            if len(physics) == _SURVEYED_PHYSICS:
                break
    seen = physics or others
    require(seen, f"holds no whole event with phonon traces{', and ' + notes['truncated'] if notes else '.'}")
    layouts = Counter(one.layout for one in seen)
    usual = max(seen, key=lambda one: (layouts[one.layout], one.layout.samples))
    ports = {port for one in (*physics, *others) if set(one.ports) & set(usual.ports) for port in one.ports}
    return usual._replace(ports=tuple(sorted(ports)))


def _wiring(survey: _Survey) -> tuple[tuple[int, ...], tuple[str, ...] | None]:
    """The ports in the order of their names, AS1 first, if the detector's type gives them names."""
    wiring = REVD_WIRING.get(survey.detector_type or 0, ())
    if max(survey.ports) >= len(wiring):
        return survey.ports, None
    ports = tuple(sorted(survey.ports, key=lambda port: by_side(wiring[port])))
    return ports, tuple(wiring[port] for port in ports)


def _of_detector(triggers: Iterator[Trigger], detector_id: int | None) -> Iterator[Trigger]:
    seen = set()
    for trigger in triggers:
        if trigger.detector_type is not None:
            seen.add(trigger.detector)
        if detector_id is None and len(seen) > 1:
            seen.update(one.detector for one in itertools.islice(triggers, _MOST_SURVEYED))
            raise CdmsError(f"holds the detectors {listed(sorted(seen), 32)}. Choose one with traces.detector_id.")
        if not seen or detector_id is None:
            yield trigger
        elif detector_id == trigger.detector:  # copies, or a batch would keep all other detectors' bytes in memory
            yield trigger._replace(traces={port: memoryview(bytes(one)) for port, one in trigger.traces.items()})
    if seen and detector_id not in (None, *seen):
        raise CdmsError(f"has no detector {detector_id}, only {listed(sorted(seen), 32)}. Set traces.detector_id.")


def _identified(triggers: Iterable[Trigger], path: Path) -> Iterator[Trigger]:
    """RevC has no event numbers. CDMSBats counts the triggers that were read out."""
    name = _FILE_NAME.search(path.name)
    numbers = itertools.count(_EVENTS_A_DUMP * int(name[3])) if name else None
    for trigger in triggers:
        counted = trigger.number is None and not trigger.stale
        yield trigger._replace(number=next(numbers)) if numbers and counted else trigger


def _checked(trigger: Trigger, survey: _Survey) -> Trigger:
    """A trigger with none of the file's channels keeps its row, and takes the usual layout."""
    if trigger.layout.samples < FEWEST_SAMPLES or trigger.traces.keys().isdisjoint(survey.ports):
        return trigger._replace(traces={}, layout=survey.layout)
    require(not trigger.traces.keys() - survey.ports, "has events with channels that its first events lack.")
    require(trigger.layout.sample_rate_hz == survey.layout.sample_rate_hz, "its events differ in their sample rate.")
    return trigger


def _columns(triggers: list[Trigger], ports: tuple[int, ...], path: Path) -> dict[str, np.ndarray]:
    name = _FILE_NAME.search(path.name)
    return {
        "series": np.full(len(triggers), float(name[1] + name[2]) if name else np.nan),
        "event_number": np.array([one.number for one in triggers], float),
        "trigger_type": np.array([one.trigger_type for one in triggers], float),
        "time": np.array([one.time for one in triggers], float),
        "read_out": np.array([len(one.traces) == len(ports) for one in triggers], float),
    }


def _batch(triggers: list[Trigger], ports: tuple[int, ...], path: Path) -> Batch:
    layout = triggers[0].layout
    stored = empty_aligned((len(triggers), len(ports), layout.stored), np.dtype("<u2"))
    size = SAMPLE_BYTES * layout.stored
    target = stored.reshape(-1).view(np.uint8).data
    absent = bytes(size)
    for place, (trigger, port) in enumerate(itertools.product(triggers, ports)):
        target[place * size : (place + 1) * size] = trigger.traces.get(port, absent)
    return Batch(_at_full_rate(stored, layout), _columns(triggers, ports, path), layout.pretrigger_samples)


def _at_full_rate(
    stored: UInt16[np.ndarray, "event channel stored"], layout: Layout
) -> UInt16[np.ndarray, "event channel sample"]:
    """Away from the pulse each stored value is the mean of several samples, and stands at their centre."""
    if layout.samples == layout.stored:
        return stored
    widths = np.repeat([layout.step, 1, layout.step], [layout.before, layout.during, layout.after])
    centres = np.cumsum(widths) - (widths + 1) / 2
    samples = np.arange(layout.samples, dtype=float)
    traces = empty_aligned((*stored.shape[:2], layout.samples), np.dtype(np.uint16))
    for trace in np.ndindex(stored.shape[:2]):
        traces[trace] = np.interp(samples, centres, stored[trace]).round()
    return traces
