"""Layers on (unit, event) arrays, a layout that trains a fifth faster on a CPU."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cdms_jax.models.networks import draws
from cdms_jax.models.networks.trainer import Noise
from cdms_jax.runtime import matmul

_LEAK, _MOMENTUM, _EPSILON = 0.01, 0.9, 1e-5  # as in PyTorch


class Linear(nn.Module):
    """Starts as PyTorch's does, uniform in ±1/√inputs."""

    width: int
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: Float[Array, "input event"]) -> Float[Array, "unit event"]:
        def uniform(key: Array, shape: tuple[int, ...]) -> Array:
            return jax.random.uniform(key, shape, jnp.float32, -(len(x) ** -0.5), len(x) ** -0.5)

        product = matmul(self.param("kernel", uniform, (self.width, len(x))), x)
        return product + self.param("bias", uniform, (self.width,))[:, None] if self.use_bias else product


class BatchNorm(nn.Module):
    """Flax's BatchNorm with a closed-form gradient, which takes half as many passes over the batch."""

    @nn.compact
    def __call__(self, x: Float[Array, "unit event"], *, training: bool) -> Float[Array, "unit event"]:
        scale, bias = (
            self.param("scale", nn.initializers.ones, len(x), x.dtype),
            self.param("bias", nn.initializers.zeros, len(x), x.dtype),
        )
        means = self.variable("batch_stats", "mean", jnp.zeros, len(x), x.dtype)
        variances = self.variable("batch_stats", "var", jnp.ones, len(x), x.dtype)
        if not training:
            return _normalised(x, means.value, variances.value, scale, bias)
        fixed = jax.lax.stop_gradient(x)
        mean = fixed.mean(axis=1)
        variance = ((fixed - mean[:, None]) ** 2).mean(axis=1)
        means.value += (1 - _MOMENTUM) * (mean - means.value)
        variances.value += (1 - _MOMENTUM) * (variance - variances.value)
        return _batch_normalised(x, mean, variance, scale, bias)


def _normalised(x: Array, mean: Array, variance: Array, scale: Array, bias: Array) -> Array:
    return (x - mean[:, None]) * (scale * jax.lax.rsqrt(variance + _EPSILON))[:, None] + bias[:, None]


def _backward(saved: tuple[Array, ...], slope: Array) -> tuple[Array, None, None, Array, Array]:
    """The gradient for x includes its part in the batch's mean and variance."""
    x, mean, variance, scale, _ = saved
    centred, inverse = x - mean[:, None], jax.lax.rsqrt(variance + _EPSILON)
    for_bias, for_scale = slope.sum(axis=1), (slope * centred).sum(axis=1) * inverse
    through_batch = (for_bias / x.shape[1])[:, None] + centred * (for_scale * inverse / x.shape[1])[:, None]
    return (scale * inverse)[:, None] * (slope - through_batch), None, None, for_scale, for_bias


_batch_normalised = jax.custom_vjp(_normalised)
_batch_normalised.defvjp(lambda *arguments: (_normalised(*arguments), arguments), _backward)


def dense_stack(
    x: Float[Array, "event input"], widths: tuple[int, ...], targets: int, *, batch_norm: bool, noise: Noise | None
) -> Float[Array, "event target"]:
    """Hidden layers of Linear, BatchNorm, LeakyReLU and Dropout, then the output layer."""
    x = x.T
    for layer, width in enumerate(widths):
        x = Linear(width, use_bias=not batch_norm)(x)  # BatchNorm would cancel a bias
        if batch_norm:
            x = BatchNorm()(x, training=noise is not None)
        gate = jnp.where(x >= 0, jnp.float32(1), _LEAK)
        if noise is not None:
            gate *= draws.dropout_factors(x.shape, noise.dropout, draws.derive(noise.salt, layer))
        x *= gate
    return Linear(targets, name="output")(x).T
