"""Baseline subtraction and the zero-phase Butterworth low-pass.

Run forward and backward, the filter's response is a sum of decaying exponentials in |lag|. So the trace
is cut into blocks: inside half a block the filter is one small matrix product, and everything outside reaches
it through one number for each pole and direction. This is exact, and several times faster than an FFT.
"""

import itertools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Real

from cdms_jax.pulses.settings import Windows
from cdms_jax.runtime import matmul

_BLOCK = 32  # XLA does not vectorise a loop over fewer
_HALF = _BLOCK // 2
_NEGLIGIBLE = 1e-9


class _Complex(NamedTuple):
    """In two arrays, since XLA does not vectorise complex arithmetic."""

    real: Array
    imag: Array

    def at(self, part: slice) -> _Complex:
        return _Complex(self.real[part], self.imag[part])

    def plus(self, other: _Complex, *, times: complex) -> _Complex:
        real = self.real + times.real * other.real - times.imag * other.imag
        imag = self.imag + times.real * other.imag + times.imag * other.real
        return _Complex(real, imag)


class _Sums(NamedTuple):
    """What each block passes on through one pole: to its neighbours, and between its halves."""

    onward: Any
    back: Any
    first_half_onward: Any
    second_half_back: Any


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
    blocks = _stored(in_blocks(trace, _BLOCK))
    filtered = _within_halves(blocks, poles, weights, centre)
    for pole, weight, sums in zip(poles, weights, _sums(blocks, poles), strict=True):
        held = complex(1 / (1 - pole))
        beyond_the_end = _Complex(trace[-1:] * held.real, trace[-1:] * held.imag)
        decay = complex(pole**_BLOCK)
        from_earlier = _carried(sums.onward, jax.tree.map(jnp.zeros_like, beyond_the_end), decay, way=1)
        from_later = _carried(sums.back, beyond_the_end, decay, way=-1)
        response = weight * pole ** np.arange(_BLOCK)
        filtered += _spread(from_earlier, response)
        filtered += _spread(from_later, response[::-1])
        filtered += _spread(sums.first_half_onward, _in_second_half(response))
        filtered += _spread(sums.second_half_back, _in_second_half(response)[::-1])
    return filtered.reshape(-1)[: len(trace)]


def _within_halves(
    blocks: Float[Array, "block size"], poles: np.ndarray, weights: np.ndarray, centre: float
) -> Float[Array, "block size"]:
    """What each half of a block makes of itself."""
    index = np.arange(_HALF)
    response = np.concatenate([[centre], (weights @ poles[:, None] ** index).real])
    matrix = response[abs(index[:, None] - index)].astype(np.float32)
    return matmul(blocks.reshape(-1, _HALF), matrix).reshape(blocks.shape)


def _sums(blocks: Float[Array, "block size"], poles: np.ndarray) -> list[_Sums]:
    """For each pole, all from one matrix product."""
    shares: list[np.ndarray] = []
    for pole in poles:
        powers = pole ** np.arange(_BLOCK)
        shares += _Sums(powers[::-1], powers, _in_second_half(powers)[::-1], _in_second_half(powers))
    sums = matmul(blocks, np.vstack([np.real(shares), np.imag(shares)]).T.astype(np.float32))
    columns = [_Complex(sums[:, place], sums[:, len(shares) + place]) for place in range(len(shares))]
    return [_Sums(*some) for some in itertools.batched(columns, len(_Sums._fields), strict=True)]


def _carried(sums: _Complex, outside: _Complex, decay: complex, *, way: int) -> _Complex:
    """The state entering each block: s[b + way] = decay s[b] + sums[b], from `outside` the trace, by doubling."""
    count = len(sums.real)
    reaches = [2**step for step in range((count - 1).bit_length()) if abs(decay) ** 2**step > _NEGLIGIBLE]

    def entering(values: Array, first: Array) -> Array:
        room = jnp.zeros(sum(reaches), values.dtype)  # which the steps use up
        return jnp.concatenate([room, first, values[:-1]] if way > 0 else [values[1:], first, room])

    state = _stored(jax.tree.map(entering, sums, outside))
    for reach in reaches:
        near, far = (state.at(part) for part in (slice(reach, None), slice(-reach))[::way])
        state = _stored(near.plus(far, times=decay**reach))
    return state


def _spread(state: _Complex, response: np.ndarray) -> Float[Array, "block size"]:
    """The real part of each block's state times a complex response."""
    shape = response.astype(np.complex64)[None]
    return state.real[:, None] * shape.real - state.imag[:, None] * shape.imag


def _in_second_half(values: np.ndarray) -> np.ndarray:
    """Delayed by half a block."""
    return np.pad(values[:_HALF], (_HALF, 0))


def _stored[T](values: T) -> T:
    """XLA would otherwise fuse these values' loop with its neighbours, into one that it does not vectorise."""
    return jax.lax.optimization_barrier(values)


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
