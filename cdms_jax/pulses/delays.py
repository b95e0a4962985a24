"""Finding a pulse's delay from the low frequencies alone, which takes a short inverse transform."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from cdms_jax.pulses.settings import Windows
from cdms_jax.runtime import matmul


def at_all_delays(filtered: Complex[Array, " frequency"]) -> Float[Array, " delay"]:
    """Re Σ filtered e^(iωd), for twice as many delays d as there are frequencies, evenly round the trace."""
    return len(filtered) * jnp.fft.irfft(jnp.pad(filtered, (0, 1)))


def best_delay(
    filtered: Complex[Array, " frequency"], windows: Windows, latest: Float[Array, ""] | int
) -> Float[Array, ""]:
    """The delay in samples, from −max_delay to `latest`, at which Re Σ filtered e^(iωd) is largest."""
    step = windows.samples / (2 * len(filtered))
    early = min(math.ceil(windows.max_delay / step), len(filtered) - 2)
    late = min(math.ceil((windows.max_delay + windows.channel_lag) / step), len(filtered) - 2)
    circular = at_all_delays(filtered)
    values = jnp.concatenate([circular[-early - 1 :], circular[: late + 2]])
    before = values[:-2]
    here = values[1:-1]
    after = values[2:]
    grid = np.arange(-early, late + 1, dtype=np.float32) * np.float32(step)
    # Each point stands for the top of the parabola through it and its neighbours, as far as that is allowed.
    slope = (after - before) / 2
    bend = 2 * here - before - after
    vertex = jnp.where(bend > 0, slope / jnp.where(bend > 0, bend, 1.0), jnp.sign(slope))
    delays = jnp.clip(grid + step * jnp.clip(vertex, -1.0, 1.0), -windows.max_delay, latest)
    offset = (delays - grid) / step
    tops = here + offset * (slope - bend * offset / 2) if step > 1 else here
    tops = jnp.where(grid < latest + step, tops, -jnp.inf)
    return jnp.where(tops == tops.max(), delays, latest).min()


def phases(delay: Float[Array, ""], bins: int, samples: int) -> Float[Array, "2 frequency"]:
    """The cosine and sine of ωd at the lowest frequencies.

    XLA takes each sine by itself, and again for every use. So they are built from a few, by adding angles.
    """
    width = math.isqrt(bins - 1) + 1
    angle = delay * np.float32(2 * np.pi / samples) * np.arange(width, dtype=np.float32)
    fine = jnp.stack([jnp.cos(angle), jnp.sin(angle)])
    cosine = jnp.cos(width * angle)
    sine = jnp.sin(width * angle)
    coarse = jnp.stack([jnp.append(cosine, sine), jnp.append(-sine, cosine)], axis=1)
    return matmul(coarse, fine).reshape(2, -1)[:, :bins]
