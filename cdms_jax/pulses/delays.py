"""Finding a pulse's delay from the low frequencies alone, which takes a short inverse transform."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from cdms_jax.pulses.settings import Windows


def at_all_delays(filtered: Complex[Array, " frequency"]) -> Float[Array, " delay"]:
    """Re Σ filtered e^(iωd), for twice as many delays d as there are frequencies, evenly round the trace."""
    return len(filtered) * jnp.fft.irfft(jnp.pad(filtered, (0, 1)))


def best_delay(filtered: Complex[Array, " frequency"], windows: Windows) -> Float[Array, ""]:
    """The delay in samples, within ±max_delay, at which Re Σ filtered e^(iωd) is largest."""
    step = windows.samples / (2 * len(filtered))
    reach = min(int(np.ceil(windows.max_delay / step)), len(filtered) - 2)
    circular = at_all_delays(filtered)
    values = jnp.concatenate([circular[-reach - 1 :], circular[: reach + 2]])
    before, here, after = values[:-2], values[1:-1], values[2:]
    # Each point stands for the top of the parabola through it and its neighbours.
    slope = (after - before) / 2
    bend = 2 * here - before - after
    offset = jnp.clip(slope / jnp.where(bend > 0, bend, jnp.inf), -1.0, 1.0)
    delays = jnp.clip(
        (np.arange(-reach, reach + 1, dtype=np.float32) + offset) * step, -windows.max_delay, windows.max_delay
    )
    return jnp.where(here == here.max(), delays, windows.max_delay).min()


def advance(delay: Float[Array, ""], bins: int, samples: int) -> Complex[Array, " frequency"]:
    """e^(iωd), which moves a spectrum's pulse earlier by this many samples."""
    angle = delay * np.float32(2 * np.pi / samples) * np.arange(bins, dtype=np.float32)
    return jnp.cos(angle) + 1j * jnp.sin(angle)
