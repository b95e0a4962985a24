"""From the faults of single traces to the verdict on events and channels."""

from typing import Any

import numpy as np
from jaxtyping import Array, Bool, Int

from cdms_jax.pulses.faults import REPORTED, SILENT, Fault

_DEAD_SHARE = 0.01  # of the events with a pulse, in which a dead channel has one that can be timed
_DEAD_WEAK_SHARE = 0.7  # in which it has a weak one: noise alone passes for that in up to half
_FEWEST_EVENTS_TO_JUDGE = 8


def has(faults: Int[np.ndarray | Array, "*axes"], any_of: Fault) -> Any:
    return faults & any_of.value != 0


def verdicts(faults: Int[np.ndarray | Array, "event channel"]) -> Any:
    """Each trace's first fault, or 0. A second rise in most of the channels that have a pulse is pile-up."""
    pulsed = ~has(faults, SILENT | Fault.WEAK)
    again = pulsed & has(faults, Fault.SECOND_RISE)
    piled = 2 * again.sum(axis=1, keepdims=True) > pulsed.sum(axis=1, keepdims=True)
    bits = (faults | piled * np.int32(Fault.PILE_UP.value)) & REPORTED.value
    return bits & -bits


def activity(faults: Int[np.ndarray, "event channel"]) -> Int[np.ndarray, "5 channel"]:
    """Counts that add up over batches: events, events with any pulse, timed pulses, weak ones, and lifeless traces."""
    pulsed = ~has(faults, SILENT)
    weak = has(faults, Fault.WEAK)
    counts = (
        len(faults),
        pulsed.any(axis=1).sum(),
        (pulsed & ~weak).sum(axis=0),
        (weak & ~has(faults, Fault.QUIET)).sum(axis=0),
        has(faults, Fault.FLAT | Fault.IDLE).sum(axis=0),
    )
    return np.stack(np.broadcast_arrays(*counts)).astype(np.int64)


def live_channels(counts: Int[np.ndarray, "5 channel"]) -> Bool[np.ndarray, " channel"]:
    """A channel is dead if it is flat or idle throughout, or next to never has a pulse when others do."""
    events, with_pulse, timed, weak, lifeless = counts
    unresponsive = (timed < _DEAD_SHARE * with_pulse) & (weak < _DEAD_WEAK_SHARE * with_pulse)
    dead = (lifeless == events) | ((with_pulse >= _FEWEST_EVENTS_TO_JUDGE) & unresponsive)
    return ~dead | dead.all()


def describe(verdict: Int[np.ndarray, "event channel"], channels: tuple[str, ...]) -> np.ndarray:
    """Text such as 'saturated:A+B|pile_up:C' for each event; empty for a clean one."""
    texts = np.full(len(verdict), "", object)
    faulty = verdict.any(axis=1)
    # Comparing rows as strings of bytes is many times faster than `np.unique` along an axis.
    rows = np.ascontiguousarray(verdict[faulty])
    _, first, pattern_of = np.unique(rows.view(f"V{rows.strides[0] or 1}"), return_index=True, return_inverse=True)
    texts[faulty] = np.array([_text(row, channels) for row in rows[first].tolist()], object)[pattern_of.ravel()]
    return texts


def _text(verdict: list[int], channels: tuple[str, ...]) -> str:
    """A bad fit is no one channel's, and is news only where nothing else is wrong."""
    reasons = sorted({*verdict} - {0, Fault.BAD_FIT})
    if not reasons:
        return "bad_fit"
    named = {bit: [name for name, own in zip(channels, verdict, strict=True) if own == bit] for bit in reasons}
    return "|".join(f"{str(Fault(bit).name).lower()}:{'+'.join(names)}" for bit, names in named.items())
