"""The built-in networks' layers, on (unit, event) arrays, a layout that trains a fifth faster on a CPU."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cdms_jax.models.networks import draws
from cdms_jax.models.networks.draws import Noise
from cdms_jax.runtime import dot, einsum, matmul

# As in PyTorch.
LEAK = 0.01
_MOMENTUM = 0.9
_EPSILON = 1e-5

_SPREAD_UNITS = 16
_FIRST_SPREAD_MM = 10.0  # near an untrained network's errors, so that the first slopes are not huge

Activations = Float[Array, "unit event"]
PerUnit = Float[Array, " unit"]


class Linear(nn.Module):
    """Starts as PyTorch's does, uniform in ±1/√inputs."""

    width: int
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: Float[Array, "input event"]) -> Activations:
        def uniform(key: Array, shape: tuple[int, ...]) -> Array:
            return jax.random.uniform(key, shape, jnp.float32, -(len(x) ** -0.5), len(x) ** -0.5)

        product = _product(self.param("kernel", uniform, (self.width, len(x))), x)
        return product + self.param("bias", uniform, (self.width,))[:, None] if self.use_bias else product


class BatchNorm(nn.Module):
    """Flax's BatchNorm, then `activated`, with one closed-form gradient that passes over the batch less often."""

    @nn.compact
    def __call__(self, x: Activations, noise: Noise | None) -> Activations:
        scale = self.param("scale", nn.initializers.ones, len(x), x.dtype)
        bias = self.param("bias", nn.initializers.zeros, len(x), x.dtype)
        means = self.variable("batch_stats", "mean", jnp.zeros, len(x), x.dtype)
        variances = self.variable("batch_stats", "var", jnp.ones, len(x), x.dtype)
        if noise is None:
            return _normalised(x, means.value, variances.value, scale, bias, None)
        fixed = jax.lax.stop_gradient(x)
        mean = fixed.mean(axis=1)
        # In one pass. The inputs are standardised, so no offset is large enough for this to lose precision.
        variance = jnp.maximum((fixed**2).mean(axis=1) - mean**2, 0)
        means.value += (1 - _MOMENTUM) * (mean - means.value)
        variances.value += (1 - _MOMENTUM) * (variance - variances.value)
        return _batch_normalised(x, mean, variance, scale, bias, noise)


class SpreadHead(nn.Module):
    """Each event's σ in mm, from the features. It shares no weight with the network, and so suits any."""

    targets: int

    @nn.compact
    def __call__(self, x: Float[Array, "event ..."]) -> Float[Array, "event target"]:
        hidden = jnp.tanh(Linear(_SPREAD_UNITS)(x.reshape(len(x), -1).T))  # bounded, far from the training events too
        return _FIRST_SPREAD_MM * jnp.exp(Linear(self.targets)(hidden).T)


def dense_stack(
    x: Float[Array, "event input"], widths: tuple[int, ...], targets: int, *, batch_norm: bool, noise: Noise | None
) -> Float[Array, "event target"]:
    """Hidden layers of Linear, BatchNorm, LeakyReLU and Dropout, then the output layer."""
    x = x.T
    for layer, width in enumerate(widths):
        own_noise = noise and noise._replace(salt=draws.derive(noise.salt, layer))
        x = Linear(width, use_bias=not batch_norm)(x)  # BatchNorm would cancel a bias
        x = BatchNorm()(x, own_noise) if batch_norm else activated(x, own_noise)
    return Linear(targets, name="output")(x).T


def activated(x: Activations, noise: Noise | None) -> Activations:
    """LeakyReLU and Dropout."""
    x = jnp.where(x >= 0, x, LEAK * x)
    return x if noise is None else x * draws.dropout_factors(x.shape, noise.dropout, noise.salt)


@jax.custom_vjp
def _product(kernel: Float[Array, "unit input"], x: Float[Array, "input event"]) -> Activations:
    return matmul(kernel, x)


def _product_backward(saved: tuple[Array, Array], slope: Array) -> tuple[Array, Array]:
    """JAX's own gradients have transposed factors and results, which on a CPU take slow paths, as does a single row."""
    kernel, x = saved
    if len(kernel) == 1:
        return jax.vmap(dot, in_axes=(0, None))(x, slope[0])[None], kernel.T * slope
    return einsum("ue,ie->ui", slope, x), matmul(kernel.T, slope)


_product.defvjp(lambda kernel, x: (matmul(kernel, x), (kernel, x)), _product_backward)


def _normalised(
    x: Activations, mean: PerUnit, variance: PerUnit, scale: PerUnit, bias: PerUnit, noise: Noise | None
) -> Activations:
    gain = scale * jax.lax.rsqrt(variance + _EPSILON)
    return activated(x * gain[:, None] + (bias - mean * gain)[:, None], noise)


def _forward(x: Array, mean: Array, variance: Array, scale: Array, bias: Array, noise: Noise) -> tuple[Array, tuple]:
    output = _normalised(x, mean, variance, scale, bias, noise)
    return output, (x, mean, variance, scale, output, noise.dropout)


def _backward(saved: tuple[Array, ...], slope: Array) -> tuple[Array, None, None, Array, Array, None]:
    """The gradient for x includes its part in the batch's mean and variance."""
    x, mean, variance, scale, output, dropout = saved
    # The output's sign tells both the activation's slope and whether the value was dropped, so no mask is kept.
    slope *= jnp.where(output > 0, 1, jnp.where(output < 0, LEAK, 0)) / (1 - dropout)
    inverse = jax.lax.rsqrt(variance + _EPSILON)
    for_bias = slope.sum(axis=1)
    for_scale = (jax.vmap(dot)(slope, x) - mean * for_bias) * inverse
    through_variance = for_scale * inverse / x.shape[1]
    through_mean = for_bias / x.shape[1] - mean * through_variance
    for_x = (scale * inverse)[:, None] * (slope - through_mean[:, None] - x * through_variance[:, None])
    return for_x, None, None, for_scale, for_bias, None


_batch_normalised = jax.custom_vjp(_normalised)
_batch_normalised.defvjp(_forward, _backward)
