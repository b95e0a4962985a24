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
