"""Arrays that lie whole in a file, read a slice at a time.

They are not mapped: a map counts towards a job's memory, and kills the process if the file shrinks.
"""

import math
import os
from dataclasses import dataclass

import numpy as np

from cdms_jax.errors import require
from cdms_jax.io.buffers import empty_aligned


@dataclass(frozen=True)
class Stored:
    """Any number of threads may read at once, and none holds Python's lock while the bytes move."""

    descriptor: int
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran_order: bool = False

    def __getitem__(self, events: slice) -> np.ndarray:
        count = events.stop - events.start
        if self.fortran_order:
            values = np.empty((*self.shape[:0:-1], count), self.dtype)
            for row, sample in enumerate(values.reshape(-1, count)):
                self._fill(sample, row * self.shape[0] + events.start)
            return values.T
        values = empty_aligned((count, *self.shape[1:]), self.dtype)
        self._fill(values.reshape(-1), events.start * math.prod(self.shape[1:]))
        return values

    def _fill(self, values: np.ndarray, first: int) -> None:
        rest = values.view(np.uint8).data
        at = self.offset + first * self.dtype.itemsize
        while rest:
            count = os.preadv(self.descriptor, [rest], at)
            require(count, "became shorter while it was being read.")
            rest = rest[count:]
            at += count
