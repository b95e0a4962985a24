"""Host memory that JAX can use on a CPU without copying it."""

import math

import numpy as np
from numpy.typing import DTypeLike

_ALIGNMENT = 64


def empty_aligned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    spare = np.empty(size + _ALIGNMENT, np.uint8)
    start = -spare.ctypes.data % _ALIGNMENT
    return spare[start : start + size].view(dtype).reshape(shape)


def aligned(values: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """The array itself, if JAX can use it as it is. JAX's own copy would be slower than this one."""
    if values.dtype == dtype and values.flags.c_contiguous and values.ctypes.data % _ALIGNMENT == 0:
        return values
    copy = empty_aligned(values.shape, dtype)
    copy[...] = values
    return copy
