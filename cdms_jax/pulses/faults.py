"""What can be wrong with one trace. Every rule compares the trace with its own height, shape and noise."""

import enum
import functools
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Real

from cdms_jax.features import CROSSINGS
from cdms_jax.flags import Flag
from cdms_jax.pulses.crossings import Pulse
from cdms_jax.pulses.settings import Windows

_GROUP = 8  # blocks in a stretch of about 200 µs
_RANGE_IN_SIGMAS = 2.0  # of filtered noise over one block
_UNUSUAL_SWINGS = 3.0
_FEWEST_STRETCHES = 8
_FAINT = 2.5  # times the least height of a pulse


class Fault(enum.IntFlag):
    """In order of precedence: a channel is reported under the first fault that it has."""

    NOT_FINITE = Flag.NOT_FINITE.value
    FLAT = Flag.FLAT.value
    WRAPPED = Flag.WRAPPED.value
    NO_PULSE = Flag.NO_PULSE.value
    CLIPPED = Flag.CLIPPED.value
    EARLY_PULSE = Flag.EARLY_PULSE.value
    SATURATED = Flag.SATURATED.value
    PILE_UP = Flag.PILE_UP.value
    BASELINE_DRIFT = Flag.BASELINE_DRIFT.value
    OFF_TRIGGER = Flag.OFF_TRIGGER.value
    MISSING_CROSSING = Flag.MISSING_CROSSING.value
    NO_TEMPLATE = Flag.NO_TEMPLATE.value  # the calibration has none for this channel or trace length
    BAD_FIT = Flag.BAD_FIT.value  # of the whole event
    # The rest are no faults, and never reach a table.
    SECOND_RISE = enum.auto()  # in most of an event's channels it is pile-up
    FAINT = enum.auto()  # so near the noise that the rules on shape may err
    WEAK = enum.auto()  # too weak for timing, in an event where the multi-template fit finds a pulse
    QUIET = enum.auto()  # weak, and far below the event's other channels
    IDLE = enum.auto()  # without a pulse, like all this channel's traces in the calibration


REPORTED = Fault(Fault.SECOND_RISE - 1)
SILENT = Fault.NOT_FINITE | Fault.FLAT | Fault.NO_PULSE
UNREADABLE = Fault.NOT_FINITE | Fault.FLAT | Fault.WRAPPED  # faults however small the pulse is


def bits(found: Mapping[Fault, Bool[Array, "..."] | bool]) -> Int[Array, "..."]:
    return sum((present * jnp.int32(fault.value) for fault, present in found.items()), jnp.int32(0))


def find_faults(
    raw: Real[Array, " sample"], pulse: Pulse, times: Float[Array, " level"], windows: Windows
) -> Int[Array, ""]:
    """The `Fault` bits of a trace, given its pulse and crossing times."""
    limits = windows.limits
    at = dict(zip(CROSSINGS, times, strict=True))
    significant = limits.noise_sigmas * _noise(pulse)
    unusual = jnp.maximum(significant, _UNUSUAL_SWINGS * _usual_swing(pulse, windows))

    def exceeds(size: Array, share: float | Array) -> Array:
        return size > jnp.maximum(share * pulse.height, unusual)

    near = _round_the_peak(raw, pulse, windows)
    first = windows.baseline[0] // windows.block
    quiet = slice(first, max(first + 1, windows.baseline[1] // windows.block))
    second_rise = _second_rise(pulse, jnp.fmax(windows.watch, pulse.peak + at["f20"]), windows)
    last = (windows.watch - 1) // windows.block - 1
    tail = (pulse.low[last] + pulse.high[last]) / 2
    top = at["f95"] - at["r95"]
    # What may be left of the pulse at the end, allowing its tail to slow threefold after f20.
    remains = 0.2 * 2 ** ((pulse.peak + at["f20"] - windows.watch) / (3 * (at["f20"] - at["f40"])))
    found = {
        Fault.NOT_FINITE: jnp.issubdtype(raw.dtype, jnp.floating) and ~jnp.isfinite(_power(raw)),
        Fault.FLAT: pulse.height == 0,
        Fault.WRAPPED: _is_wrapped(raw, near, pulse, windows),
        Fault.NO_PULSE: ~(jnp.minimum(pulse.height, _steepest_change(pulse)) > significant),
        Fault.CLIPPED: _is_clipped(raw.dtype, near, pulse, top),
        Fault.EARLY_PULSE: exceeds(pulse.high[quiet].max() - pulse.low[quiet].min(), limits.early_pulse),
        Fault.SATURATED: (top > limits.flat_top * (at["f80"] - at["r80"]))
        & (top > limits.flat_top_rise_times * (at["r90"] - at["r10"])),
        Fault.PILE_UP: exceeds(second_rise, limits.pile_up_one_channel),
        Fault.BASELINE_DRIFT: exceeds(-tail, limits.baseline_drift) | exceeds(tail, limits.baseline_drift + remains),
        Fault.OFF_TRIGGER: jnp.abs(pulse.peak + at["r20"] - windows.trigger) > windows.max_delay,
        Fault.MISSING_CROSSING: jnp.isnan(times.sum()),
        Fault.SECOND_RISE: exceeds(second_rise, limits.pile_up),
        Fault.FAINT: pulse.height < _FAINT * significant,
    }
    return bits(found)


def _power(raw: Real[Array, " sample"]) -> Float[Array, ""]:
    """Beyond float32 for samples so large that the fits would overflow."""
    return (raw.astype(jnp.float32) ** 2).sum()


def _noise(pulse: Pulse) -> Float[Array, ""]:
    """The filtered noise's standard deviation, from the quietest stretch, so that no pulse inflates it."""
    ranges = pulse.high - pulse.low
    length = max(min(_GROUP, len(ranges)), len(ranges) // 8)
    stretches = ranges[: len(ranges) // length * length].reshape(-1, length)
    return stretches.mean(axis=1).min() / _RANGE_IN_SIGMAS


def _usual_swing(pulse: Pulse, windows: Windows) -> Float[Array, ""] | float:
    """How far a long trace wanders within a stretch, away from its pulse. 0 for a trace too short to tell."""
    length = 2 * _GROUP
    firsts = np.arange(len(pulse.low) // length) * length * windows.block
    away = (firsts + length * windows.block <= windows.baseline[0]) | (firsts >= windows.watch)
    if away.sum() < _FEWEST_STRETCHES:
        return 0.0
    low, high = (edge[: len(firsts) * length].reshape(-1, length)[away] for edge in (pulse.low, pulse.high))
    return jnp.median(high.max(axis=1) - low.min(axis=1))


def _steepest_change(pulse: Pulse) -> Float[Array, ""]:
    """The largest rise within one stretch. A drifting baseline gets high without ever rising steeply."""
    lag = min(_GROUP, len(pulse.low) - 1)
    middle = (pulse.high + pulse.low) / 2
    return (pulse.high[lag:] - middle[:-lag]).max()


def _second_rise(pulse: Pulse, until: Float[Array, ""], windows: Windows) -> Float[Array, ""]:
    """The most that the trace climbs again, walking away from the peak to the baseline's start or to `until`."""
    count, size = pulse.blocks.shape
    lags = (1, 2, 4, _GROUP, 2 * _GROUP)
    # Padded before it is masked: inside a pad, XLA would work out `until` afresh for every block.
    number = jnp.arange(-lags[-1], count + lags[-1], dtype=jnp.float32)
    watched = (number >= windows.baseline[0] // size) & (number * size < until)
    high = jnp.where(watched, jnp.pad(pulse.high, lags[-1]), 0.0)
    high = jax.lax.optimization_barrier(high)  # or it would be masked afresh for every lag
    later, earlier = (
        functools.reduce(jnp.maximum, (high[lags[-1] + way * lag :][:count] for lag in lags)) for way in (1, -1)
    )
    away = jnp.arange(count) - jnp.floor(pulse.peak / size)
    beyond = jnp.where(away > 0, later, jnp.where(away < 0, earlier, 0.0))
    return (beyond - jnp.maximum(pulse.low, 0.0)).max()  # recovering from an undershoot is no second pulse


def _round_the_peak(raw: Array, pulse: Pulse, windows: Windows) -> Float[Array, " sample"]:
    """The unfiltered samples near the peak, turned to point up."""
    first = windows.baseline[0]
    length = min(4 * windows.block, len(raw) - first)
    start = jnp.clip(pulse.peak - length // 2, first, len(raw) - length).astype(jnp.int32)
    return pulse.polarity * jax.lax.dynamic_slice(raw, (start,), (length,)).astype(jnp.float32)


def _is_wrapped(raw: Array, near: Array, pulse: Pulse, windows: Windows) -> Bool[Array, ""]:
    """A jump that no sensor makes: down in one sample, or up from the far side of the baseline."""
    quiet = raw[slice(*windows.baseline)][-4 * windows.block :].astype(jnp.float32)
    step = near[1:] - near[:-1]
    # A digitiser that averages samples away from the pulse has more noise near it than on the baseline.
    local = jnp.minimum(jnp.abs(step[: windows.block]).mean(), jnp.abs(step[-windows.block :]).mean())
    noise = 12 * jnp.maximum(jnp.abs(quiet[1:] - quiet[:-1]).mean(), local)
    far_side = near[:-1] < pulse.polarity * quiet[0] - noise
    jump = jnp.where(far_side, jnp.abs(step), -step).max()
    return jump > jnp.maximum(windows.limits.wrapped * pulse.height, noise)


def _is_clipped(dtype: np.dtype, near: Array, pulse: Pulse, top_width: Array) -> Bool[Array, ""]:
    """Whether the peak touches its type's rail, or repeats one value for longer than rounding explains."""
    extreme = near.max()
    # A parabola stays within one count of its top for this many samples.
    rounding = jnp.where(extreme == jnp.round(extreme), top_width / jnp.sqrt(0.05 * pulse.height), 0.0)
    repeats = (near == extreme).astype(jnp.float32).sum() > 6 + 1.5 * jnp.nan_to_num(rounding)
    if not jnp.issubdtype(dtype, jnp.integer):
        return repeats
    rail = np.iinfo(dtype)
    margin = (rail.max - rail.min) // 4096
    return repeats | (extreme >= jnp.where(pulse.polarity > 0, rail.max, -rail.min) - margin)
