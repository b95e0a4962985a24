"""Host memory that JAX can use on a CPU without copying it."""

import math

import numpy as np
from numpy.typing import DTypeLike

_ALIGNMENT = 64


def empty_aligned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    spare = np.empty(size + 2 * _ALIGNMENT, np.uint8)  # with room for `surrounding` too
    start = -spare.ctypes.data % _ALIGNMENT
    return spare[start : start + size].view(dtype).reshape(shape)


def surrounding(values: np.ndarray) -> tuple[np.ndarray, int]:
    """A flat, aligned array that holds these values and 64 bytes more, and the index at which they start in it.

    NumPy aligns its arrays to 16 bytes only. A slice of a larger array needs no copy all the same, as the result can
    begin a little before it.
    """
    owner = values.base
    is_plain = values.flags.c_contiguous and values.flags.aligned
    if is_plain and isinstance(owner, np.ndarray) and owner.flags.c_contiguous:
        before = values.ctypes.data % _ALIGNMENT
        start = values.ctypes.data - before - owner.ctypes.data
        if 0 <= start <= owner.nbytes - values.nbytes - _ALIGNMENT:
            length = values.size + _ALIGNMENT // values.itemsize
            return np.ndarray(length, values.dtype, owner, start), before // values.itemsize
    copy = empty_aligned(values.shape, values.dtype)
    copy[...] = values
    return surrounding(copy)
