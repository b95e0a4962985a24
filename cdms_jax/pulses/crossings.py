"""The peak, and the times at which a pulse passes each share of its height.

Searching the whole trace for each of 15 levels is slow. Each search looks through the blocks' minima
for the right block, then through that block alone.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cdms_jax.features import FALLING_PERCENT, RISING_PERCENT
from cdms_jax.pulses.filters import in_blocks
from cdms_jax.pulses.settings import Windows

_SHARES = np.array(RISING_PERCENT + FALLING_PERCENT, np.float32) / 100
_OUTWARD = np.array([-1] * len(RISING_PERCENT) + [1] * len(FALLING_PERCENT), np.float32)


class Pulse(NamedTuple):
    """A filtered trace in blocks. All but `blocks` is turned so that the pulse points up."""

    blocks: Float[Array, "block size"]
    low: Float[Array, " block"]
    high: Float[Array, " block"]
    polarity: Float[Array, ""]
    peak: Float[Array, ""]  # sample number
    height: Float[Array, ""]


def find_pulse(trace: Float[Array, " sample"], windows: Windows) -> Pulse:
    """The first largest excursion from the baseline inside the peak window, of either sign."""
    size = windows.block
    start, stop = windows.peak
    blocks = in_blocks(trace, size)
    low, high = _extremes(blocks)
    first = start // size
    last = (stop - 1) // size

    def magnitude(block: Array | int) -> Array:
        sample = block * size + jnp.arange(size)
        return jnp.where((sample >= start) & (sample < stop), jnp.abs(_take(blocks, block)), -1.0)

    # The window's end blocks are partly outside it, so their extremes are taken afresh.
    number = jnp.arange(len(blocks))
    reach = jnp.where((number > first) & (number < last), jnp.maximum(high, -low), -1.0)
    reach = jnp.where(number == first, magnitude(first).max(), reach)
    reach = jnp.where(number == last, magnitude(last).max(), reach)
    height = reach.max()
    block = _first(reach == height)
    peak = block * size + _first(magnitude(block) == height)
    up = _take(blocks.reshape(-1), peak) >= 0
    polarity = jnp.where(up, 1.0, -1.0).astype(trace.dtype)
    return Pulse(blocks, jnp.where(up, low, -high), jnp.where(up, high, -low), polarity, peak, height)


def crossing_times(pulse: Pulse, windows: Windows) -> Float[Array, " level"]:
    """Samples from the peak to each of `features.CROSSINGS`, or NaN where the trace never gets there.

    Walks outward from the peak to the first sample below the level, and interpolates linearly.
    """
    count, size = pulse.blocks.shape
    levels = (_SHARES * pulse.height)[:, None]
    outward = _OUTWARD[:, None]
    home = jnp.floor(pulse.peak / size)

    def steps_to_first_below(block: Array) -> Array:
        sample = block[:, None] * size + jnp.arange(size, dtype=jnp.float32)[None]
        steps = outward * (sample - pulse.peak)
        below = pulse.polarity * _take(pulse.blocks, block) < levels
        return jnp.where(below & (steps > 0), steps, jnp.inf).min(axis=1)

    blocks_away = outward * (jnp.arange(count, dtype=jnp.float32)[None] - home)
    nearest = jnp.where((pulse.low[None] < levels) & (blocks_away > 0), blocks_away, count).min(axis=1)
    away = jnp.clip(home + _OUTWARD * nearest, 0, count - 1)
    steps = jnp.minimum(steps_to_first_below(home[None]), steps_to_first_below(away))

    outer = pulse.peak + _OUTWARD * steps
    under, over = (pulse.polarity * _take(pulse.blocks.reshape(-1), at) for at in (outer, outer - _OUTWARD))
    found = (outer >= windows.baseline[0]) & (outer < windows.samples)
    # Dividing by zero where there is no crossing would make the others' gradients NaN too.
    walked = _OUTWARD * (steps - (levels[:, 0] - under) / jnp.where(found, over - under, 1.0))
    times = jnp.where(found, walked, jnp.nan)
    rising = len(RISING_PERCENT)
    return jnp.concatenate([times[:rising], jnp.zeros(1, times.dtype), times[rising:]])


def _extremes(blocks: Float[Array, "block size"]) -> tuple[Float[Array, " block"], Float[Array, " block"]]:
    """Each block's minimum and maximum, in one pass."""

    def widened(one: tuple[Array, Array], other: tuple[Array, Array]) -> tuple[Array, Array]:
        return jnp.minimum(one[0], other[0]), jnp.maximum(one[1], other[1])

    infinity = np.array(np.inf, blocks.dtype)
    return jax.lax.reduce((blocks, blocks), (infinity, -infinity), widened, dimensions=(1,))


def _first(mask: Array) -> Array:
    """`argmax` of a mask as a float minimum, which XLA vectorises."""
    return jnp.where(mask, jnp.arange(len(mask), dtype=jnp.float32), len(mask)).min()


def _take(values: Array, index: Array | int) -> Array:
    return values.at[jnp.asarray(index).astype(jnp.int32)].get(mode="clip", wrap_negative_indices=False)
