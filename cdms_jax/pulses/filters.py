"""Baseline subtraction and the zero-phase Butterworth low-pass.

Run forward and backward, the filter's response is a sum of decaying exponentials in |lag|. So the trace
is cut into blocks: inside a block the filter is one small matrix product, and everything outside reaches
it through one number for each pole and direction. This is exact, and several times faster than an FFT.
"""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Real

from cdms_jax.pulses.settings import Windows
from cdms_jax.runtime import matmul

_BLOCK = 32
_NEGLIGIBLE = 1e-9


def subtract_baseline(raw: Real[Array, " sample"], windows: Windows) -> Float[Array, " sample"]:
    """The trace less its baseline, with the stale samples set to zero."""
    start, stop = windows.baseline
    # Averaging differences keeps a large offset out of the float32 sum, and a flat trace exactly flat.
    trace = raw.astype(jnp.float32) - raw[start].astype(jnp.float32)
    # XLA fuses this into the filter's blocks. With one step fewer it unrolls that loop, and does not vectorise it.
    fresh = np.arange(len(raw)) >= windows.stale
    return jnp.where(fresh, trace - trace[start:stop].mean(), 0.0)


def smoothed(trace: Float[Array, " sample"], windows: Windows) -> Float[Array, " sample"]:
    return trace if windows.cutoff is None else lowpass(trace, cutoff=windows.cutoff, order=windows.order)


def in_blocks(trace: Float[Array, " sample"], size: int) -> Float[Array, "block size"]:
    """Cut a trace into rows, holding its last value to fill the last row."""
    short = -len(trace) % size
    return (jnp.concatenate([trace, jnp.full(short, trace[-1])]) if short else trace).reshape(-1, size)


def lowpass(trace: Float[Array, " sample"], *, cutoff: float, order: int) -> Float[Array, " sample"]:
    """`scipy.signal.sosfiltfilt` of a Butterworth, for a trace that is zero before and level after.

    `cutoff` is a share of the sample rate, not of the Nyquist frequency.
    """
    poles, weights, centre = _modes(cutoff, order)
    index = np.arange(_BLOCK)
    powers = poles[:, None] ** index
    response = np.concatenate([[centre], (weights @ powers).real])
    blocks = in_blocks(trace, _BLOCK)
    filtered = matmul(blocks, response[abs(index[:, None] - index)].astype(np.float32))

    inward = np.concatenate([powers[:, ::-1], powers])
    sums = matmul(blocks, np.concatenate([inward.real, inward.imag]).T.astype(np.float32))
    states = sums[:, : len(inward)] + 1j * sums[:, len(inward) :]
    for mode, (pole, weight) in enumerate(zip(poles, weights, strict=True)):
        before = _carried(states[:, mode], jnp.zeros((), states.dtype), complex(pole**_BLOCK))
        held = trace[-1] * complex(1 / (1 - pole))
        after = _carried(states[::-1, len(poles) + mode], held, complex(pole**_BLOCK))[::-1]
        outward = (weight * powers[mode]).astype(np.complex64)[None]
        for state, shape in ((before, outward), (after, outward[:, ::-1])):
            filtered += state.real[:, None] * shape.real - state.imag[:, None] * shape.imag
    return filtered.reshape(-1)[: len(trace)]


def _carried(sums: Array, first: Array, decay: complex) -> Array:
    """The state entering each block: s[0] = first, s[b + 1] = decay s[b] + sums[b], by doubling."""
    state = jnp.concatenate([first[None], sums[:-1]])
    reach = 1
    while reach < len(state) and abs(decay) ** reach > _NEGLIGIBLE:
        state += decay**reach * jnp.pad(state[:-reach], (reach, 0))
        reach *= 2
    return state


def _modes(cutoff: float, order: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Poles p, weights c and centre h(0) of the two-way response h(lag) = Re Σ c p^(|lag| − 1).

    With t = tan(π cutoff) and u = (z − 1)/(z + 1), the two-way gain is 1 / (1 + (−u²/t²)^order). Its
    residues have a closed form, which spares each command the half second that scipy.signal takes to load.
    """
    angles = np.pi * (2 * np.arange((order + 1) // 2) + order + 1) / (2 * order)
    analog = math.tan(math.pi * cutoff) * np.exp(1j * angles)
    poles = (1 + analog) / (1 - analog)
    weights = -analog / (order * (1 - analog) ** 2) * np.where(np.isclose(angles, np.pi), 1, 2)
    return poles, weights, 1 - 2 * (weights / (1 - poles)).sum().real  # the gain at DC is 1
