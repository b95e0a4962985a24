"""What set each event off, and where in the traces that puts the pulses."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from cdms_jax.detector import is_random, is_test_signal
from cdms_jax.io.traces import Batch, Traces
from cdms_jax.pulses import onset
from cdms_jax.pulses.settings import PulseSettings, spans_of

_EVENTS = 64  # from which the pulses' start is found
_MOST_SAMPLES = 2**22
_MOST_SEARCHED = 2048  # since a run may begin with random triggers
_RUN = 8
_FEWEST_VOTES = 3
_NEAR_IN_MAX_DELAYS = 2


class Kinds(NamedTuple):
    """Test signals, and triggers that were not read out, are neither."""

    physics: Bool[np.ndarray, " event"]
    random: Bool[np.ndarray, " event"]


def kinds_of(columns: Mapping[str, np.ndarray], events: int) -> Kinds:
    trigger_type = columns.get("trigger_type", np.full(events, np.nan))
    read_out = columns.get("read_out", np.ones(events)) != 0
    random = is_random(trigger_type)
    return Kinds(read_out & ~random & ~is_test_signal(trigger_type), read_out & random)


def pulse_offset(traces: Traces, trigger: int, sample_rate_hz: float, settings: PulseSettings) -> int:
    """How many samples after `trigger`, or a batch's own, a file's pulses start. 0 where that is near enough."""
    spans = spans_of(settings, sample_rate_hz)
    first = _first_physics_events(traces)
    usual = first and onset.usual_start(first.traces, settings, sample_rate_hz, spans.max_delay // 2)
    if not first or not usual:
        return 0
    start, votes = usual
    late = start - (first.pretrigger_samples or trigger)
    if -spans.baseline_gap / 2 <= late <= spans.max_delay / 2:
        return 0
    # In coarse steps, so that the files of one scan agree and share a compiled program.
    step = max(1, min(spans.baseline_gap, spans.max_delay) // 2)
    offset = step * round(late / step)
    # One or two pulses may have come by chance, unless they closely follow a trigger that the file states.
    follows = traces.stated.pretrigger_samples and 0 < offset <= _NEAR_IN_MAX_DELAYS * spans.max_delay
    return offset if votes >= _FEWEST_VOTES or follows else 0


def _first_physics_events(traces: Traces) -> Batch | None:
    """Some that have the same length and trigger."""
    wanted = min(_EVENTS, max(_RUN, _MOST_SAMPLES // (traces.channels * traces.samples)))
    found: list[Batch] = []
    for loader in itertools.islice(traces.loaders(_RUN), _MOST_SEARCHED // _RUN):
        some = loader()
        physics = some.traces[kinds_of(some.columns, len(some.traces)).physics]
        alike = not found or some.pretrigger_samples == found[0].pretrigger_samples
        if len(physics) and alike and physics.shape[2] == traces.samples:
            found.append(some._replace(traces=physics))
        if sum(len(one.traces) for one in found) >= wanted:
            break
    return found[0]._replace(traces=np.concatenate([one.traces for one in found])) if found else None
