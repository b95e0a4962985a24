"""A compact model of the pulse that an interaction makes in each channel.

A channel sees a prompt part, whose size follows the solid angle that it fills, and a slow ballistic
part that all channels share. The farther it is, the later and the more slowly its pulse rises.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from cdms_jax.detector import GEOMETRY
from cdms_jax.settings import require_positive

_RINGS = 6
_SPOKES = 48
_CHANNELS_A_FACE = 6


@dataclass(frozen=True)
class Response:
    """Fitted to the mean reduced features and amplitude shares at the published scan's ten learning positions."""

    depth_mm: float = 13.3  # from the sensors of side 1 to where the phonons seem to start
    far_side_mm: float = 20.0  # the same for side 2, which the scan does not constrain
    softness_mm: float = 4.2  # sensors within this much of the nearest one also set the arrival time
    delay_s_per_mm2: float = 7.8e-9
    rise_s: float = 10.6e-6
    rise_s_per_mm: float = 0.53e-6
    prompt: float = 3.5  # all channels' prompt parts over one channel's ballistic part
    prompt_fall_in_rises: float = 15.5
    ballistic_rise_s: float = 98e-6
    ballistic_fall_s: float = 344e-6

    def __post_init__(self) -> None:
        require_positive(self, "response.", *vars(self))


class Shape(NamedTuple):
    """Each has the axes (event, channel)."""

    delay_s: np.ndarray
    rise_s: np.ndarray
    prompt: np.ndarray
    fall_s: np.ndarray


def shape_at(points: Float[np.ndarray, "event 2"], channels: tuple[str, ...], response: Response) -> Shape:
    sensors = np.stack([_sensors(name) for name in channels])
    depth = np.array([response.depth_mm if GEOMETRY[name].side == 1 else response.far_side_mm for name in channels])
    across = np.abs((points[:, 0] + 1j * points[:, 1])[:, None, None] - sensors)
    distance = np.hypot(across, depth[:, None])
    least = distance.min(axis=2)
    nearness = np.exp((least[..., None] - distance) / response.softness_mm).mean(axis=2)
    nearest = least - response.softness_mm * np.log(nearness)
    solid_angle = (depth[:, None] ** 2 / distance**3).mean(axis=2)
    # Reflection at the wall keeps the prompt total nearly the same everywhere.
    share = solid_angle / solid_angle.mean(axis=1, keepdims=True) / _CHANNELS_A_FACE
    return Shape(
        delay_s=nearest**2 * response.delay_s_per_mm2,  # phonons diffuse at first
        rise_s=response.rise_s + nearest * response.rise_s_per_mm,
        prompt=response.prompt * share,
        fall_s=np.full_like(nearest, response.ballistic_fall_s),
    )


def pulses(
    time_s: Float[np.ndarray, "event sample"], shape: Shape, response: Response
) -> Float[np.ndarray, "event channel sample"]:
    """Pulses of an interaction at time zero, in units of the ballistic part."""
    values = np.array(shape, np.float32)
    result = np.empty((*shape.delay_s.shape, time_s.shape[1]), np.float32)
    for event, times in enumerate(time_s.astype(np.float32)):  # one at a time stays in the cache
        result[event] = _pulses_of_one(times, values[:, event], response)
    return result


def _pulses_of_one(
    time_s: Float[np.ndarray, " sample"], shape: Float[np.ndarray, "4 channel"], response: Response
) -> Float[np.ndarray, "channel sample"]:
    delay, rise, prompt, fall = shape[..., None]
    since = np.maximum(time_s - delay, 0)
    edge = (1 - np.exp(since * (-1 / rise))) ** 2
    early = prompt * np.exp(since * (-1 / (response.prompt_fall_in_rises * rise)))
    ballistic = (1 - np.exp(since * (-1 / response.ballistic_rise_s))) * np.exp(since * (-1 / fall))
    return edge * (early + ballistic)


@functools.cache
def _sensors(channel: str) -> np.ndarray:
    """Points spread evenly over a channel, as complex numbers."""
    sector = GEOMETRY[channel]
    rings, spokes = ((np.arange(count) + 0.5) / count for count in (_RINGS, _SPOKES))
    radius = np.sqrt(sector.inner_mm**2 + rings * (sector.outer_mm**2 - sector.inner_mm**2))
    return (radius[:, None] * np.exp(1j * np.radians(sector.centre_deg + (spokes - 0.5) * sector.span_deg))).ravel()
