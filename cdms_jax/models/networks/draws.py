"""Shuffles and dropout masks for training, from a counter and a salt.

In networks this small, JAX's generator costs more than the arithmetic. So each epoch has a salt, and everything
in that epoch is an integer hash of it. The same hash serves as a JAX generator for the layers of users' modules.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.extend
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt32


class Noise(NamedTuple):
    """What a training step draws from."""

    dropout: Any
    salt: Any


def scramble(value: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """The 32-bit finaliser of MurmurHash3: a bijection in which every input bit moves every output bit."""
    value = (value ^ (value >> 16)) * jnp.uint32(0x85EBCA6B)
    value = (value ^ (value >> 13)) * jnp.uint32(0xC2B2AE35)
    return value ^ (value >> 16)


def derive(salt: UInt32[Array, "..."], number: Array | int) -> UInt32[Array, "..."]:
    """Random bits, or a new salt, for each counter value."""
    return scramble(salt + (jnp.asarray(number).astype(jnp.uint32) + 1) * jnp.uint32(0x9E3779B9))


def dropout_factors(shape: tuple[int, ...], rate: Array, salt: UInt32[Array, ""]) -> Float[Array, "unit event"]:
    """Zero for a dropped value, else 1 / (1 − rate)."""
    bits = (_counters(shape) ^ salt) * jnp.uint32(0x9E3779B1)
    return jnp.where(bits >= (rate * 2.0**32).astype(jnp.uint32), 1 / (1 - rate), 0.0).astype(jnp.float32)


def shuffled_batches(salt: UInt32[Array, ""], count: Array, *, most_steps: int, size: int) -> Int[Array, "step size"]:
    """An epoch's batches: the first count // size rows hold distinct numbers below `count`.

    A sort would cost more than the epoch. Instead the rows and the columns of the (step, slot) grid are
    rotated in turn by random amounts, and a random offset decides which events miss the last batch.
    """
    steps = count // size
    step, slot = jnp.indices((most_steps, size), dtype=jnp.int32)
    step = jnp.minimum(step, steps - 1)

    def rotated(value: Array, round_: int, by: Array | int, limit: Array | int) -> Array:
        share = (derive(derive(salt, round_), by) >> 9).astype(jnp.float32) * 2.0**-23
        value += jnp.minimum((share * limit).astype(jnp.int32), limit - 1)
        return jnp.where(value >= limit, value - limit, value)

    for round_ in (0, 2):
        step = rotated(step, round_, slot, steps)
        slot = rotated(slot, round_ + 1, step, size)
    return rotated(step * size + slot, 4, 0, count)


def key_of(salt: UInt32[Array, ""]) -> Array:
    """A key for `jax.random`. Unlike JAX's own fast generator, its draws do not depend on the keys vmapped with it."""
    return jax.random.wrap_key_data(salt[None], impl=_GENERATOR)


def _counters(shape: tuple[int, ...]) -> UInt32[Array, "..."]:
    return scramble(jnp.arange(math.prod(shape), dtype=jnp.uint32)).reshape(shape)  # constant, so hashed once


def _random_bits(key: UInt32[Array, " 1"], bit_width: int, shape: tuple[int, ...]) -> Array:
    if bit_width == 64:
        return jax.lax.bitcast_convert_type(_random_bits(key, 32, (*shape, 2)), jnp.uint64)
    return scramble(_counters(shape) ^ key[0]).astype(f"uint{bit_width}")


_GENERATOR = jax.extend.random.define_prng_impl(
    key_shape=(1,),
    seed=lambda seed: scramble(seed.astype(jnp.uint32))[None],
    split=lambda key, shape: derive(scramble(key[0]), jnp.arange(math.prod(shape))).reshape(*shape, 1),
    random_bits=_random_bits,
    fold_in=derive,
    name="cdms_jax_hash",
    tag="hash",
)
