"""Moves of the source in a table without positions. Each begins a new run, with its own clocks and amplitudes."""

import numpy as np
from jaxtyping import Float, Int

from cdms_jax.selection import steps
from cdms_jax.selection.starts import FLOOR_US, Starts, as_measured

_MOVE_CHI2 = 40.0  # on top of what trying every event gives by chance
# In units of one event's noise. Within real runs the rises jump by up to 1.9, and between them by 2.9 or more.
_RISE_SIGMAS = 2.4
_START_SIGMAS = 1.0


def find_moves(run: Starts) -> Int[np.ndarray, " move"]:
    """The first events after sudden changes in several channels' rises, and in the starts. The run is in order."""
    channels, measured = run.measured()
    events = np.flatnonzero(measured)
    if not run.shape.size or channels.sum() < 2 or len(events) < 2 * steps.FEWEST_EVENTS:
        return np.zeros(0, int)
    rises = run.shape[events, :, 0][:, channels].astype(float)
    whitening = steps.fit_whitening(steps.scatter(rises), FLOOR_US)
    whitened = rises @ whitening
    starts = as_measured(run.start[events][:, channels])
    threshold = _MOVE_CHI2 + 2 * np.log(len(events))
    edges = [0, *steps.propose_steps(whitened, threshold + rises.shape[1]), len(events)]
    core = steps.in_core_of_piece(whitened, edges)
    moves = []
    for start, split, stop in zip(edges, edges[1:], edges[2:], strict=False):
        window, place = steps.window_round(split, start, stop, core)
        if not steps.has_both_sides(place) or not _rises_jump(whitened[window], whitening, place, threshold):
            continue
        if np.linalg.norm(steps.fit_step(starts.values[window] @ starts.whitening, place).size) > _START_SIGMAS:
            moves.append(events[split])
    return np.array(moves, int)


def _rises_jump(
    whitened: Float[np.ndarray, "event channel"], whitening: np.ndarray, place: np.ndarray, threshold: float
) -> bool:
    size = steps.fit_step(whitened, place).size
    evidence = steps.fit_step(whitened @ size[:, None], place).evidence[0]
    beyond_one_channel = size @ size - ((whitening @ size) ** 2 / (whitening**2).sum(axis=1)).max()
    variance = 1 / (place < 0).sum() + 1 / (place > 0).sum()
    return bool(size @ size > _RISE_SIGMAS**2 and evidence > threshold and beyond_one_channel > _MOVE_CHI2 * variance)
