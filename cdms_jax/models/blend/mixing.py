"""One estimate from the members' opinions."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from cdms_jax.models.base import Estimate, Params
from cdms_jax.models.blend.posterior import Opinion
from cdms_jax.models.blend.reading import Reading

_FAINTEST_FOR_TIMING = 2.0  # in noise variance over the scan's. Beyond it, the crossings' say fades with its square
# Error bars are sized where all members speak, and together they err less than each. One alone has about this
# much more variance.
_LOSS_ALONE = 0.4
_STEADY_HEIGHTS = 0.1  # where heights stray from their curve by this share, waveforms and timing do about as well
_MOST_TRUST = 4.0


def waveform_share(params: Params) -> Float[Array, ""]:
    """At the scan's energy. A dozen runs tell the members' errors only roughly, but show well how steady the
    channels' heights are, and whole waveforms lean on those far more than crossings do.
    """
    own = params["waveform"]
    trust = jnp.minimum(_STEADY_HEIGHTS**2 / own["height_variance"], _MOST_TRUST)
    odds = trust * (params["timing"]["squared_error"].min() / own["squared_error"]) ** 2
    return odds / (1 + odds)


def with_timing(reading: Reading, of_timing: list[Opinion], params: Params) -> Estimate:
    """Timing has its say in strong pulses, and in events without amplitudes. It has none in a trace of noise."""
    own = reading.opinion
    has_times = jnp.isfinite(of_timing[0].position[:, 0])
    fading = jnp.where(has_times, jnp.minimum(1, _FAINTEST_FOR_TIMING / reading.faintness) ** 2, 0)
    share = jnp.where(jnp.isnan(own.position[:, 0]), 0, fading * (1 - waveform_share(params)))
    share = jnp.where(jnp.isnan(reading.faintness), 1, share)
    own = own._replace(variance=own.variance * (1 + _LOSS_ALONE * (1 - fading[:, None])))
    return mixture([*of_timing, own], [*(share * weight for weight in params["timing"]["weight"]), 1 - share])


def mixture(opinions: list[Opinion], weights: list[Array]) -> Estimate:
    """Each weight is for all events or for each, and they sum to 1. An opinion without weight may be NaN."""
    positions, variances, noises = (jnp.stack(parts) for parts in zip(*opinions, strict=True))
    share = jnp.stack(weights).reshape(len(weights), -1, 1)

    def mean(values: Array) -> Array:
        return jnp.where(share == 0, 0, share * values).sum(axis=0)

    position = mean(positions)
    noise = mean(noises)
    spread = jnp.sqrt(mean(variances + (positions - position[None]) ** 2) + noise)
    return Estimate(position, spread, noise_spread=jnp.sqrt(noise))
