"""From the faults of single traces to the verdict on events and channels."""

import numpy as np
from jaxtyping import Bool, Int

from cdms_jax.pulses.faults import Fault

_SILENT = Fault.NOT_FINITE | Fault.FLAT | Fault.NO_PULSE
_DEAD_SHARE = 0.01
_FEWEST_EVENTS_TO_JUDGE = 8


def verdicts(faults: Int[np.ndarray, "event channel"]) -> Int[np.ndarray, "event channel"]:
    """Each trace's first fault, or 0. A second rise in most of the channels that have a pulse is pile-up."""
    pulsed = faults & _SILENT == 0
    again = pulsed & (faults & Fault.SECOND_RISE != 0)
    piled = 2 * again.sum(axis=1, keepdims=True) > pulsed.sum(axis=1, keepdims=True)
    bits = (faults | np.where(piled, Fault.PILE_UP.value, 0)) & ~Fault.SECOND_RISE.value
    return bits & -bits


def activity(faults: Int[np.ndarray, "event channel"]) -> Int[np.ndarray, "4 channel"]:
    """Counts that add up over batches: events, events with any pulse, pulses, and flat traces."""
    pulsed = faults & _SILENT == 0
    counts = (len(faults), pulsed.any(axis=1).sum(), pulsed.sum(axis=0), (faults & Fault.FLAT != 0).sum(axis=0))
    return np.stack(np.broadcast_arrays(*counts)).astype(np.int64)


def live_channels(counts: Int[np.ndarray, "4 channel"]) -> Bool[np.ndarray, " channel"]:
    """A channel is dead if it is flat throughout, or next to never has a pulse when others do."""
    events, with_pulse, pulses, flat = counts
    dead = (flat == events) | ((with_pulse >= _FEWEST_EVENTS_TO_JUDGE) & (pulses < _DEAD_SHARE * with_pulse))
    return ~dead | dead.all()


def describe(verdict: Int[np.ndarray, "event channel"], channels: tuple[str, ...]) -> np.ndarray:
    """Text such as 'saturated:A+B|pile_up:C' for each event; empty for a clean one."""
    texts = np.full(len(verdict), "", object)
    faulty = verdict.any(axis=1)
    patterns, pattern_of = np.unique(verdict[faulty], axis=0, return_inverse=True)
    names = np.array(channels)
    described = [
        "|".join(
            f"{str(Fault(bit).name).lower()}:{'+'.join(names[row == bit])}" for bit in sorted({*row.tolist()} - {0})
        )
        for row in patterns
    ]
    texts[faulty] = np.array(described, object)[pattern_of.ravel()]
    return texts
