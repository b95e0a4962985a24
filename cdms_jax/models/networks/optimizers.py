"""The update of the packed weights, as a chain of Optax transformations."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Float, Int

from cdms_jax.errors import require
from cdms_jax.models.networks.packing import Packing
from cdms_jax.models.networks.rates import Rates


def update_rule(
    optimizer: Any, schedule: Any, rates: Rates, steps: Int[Array, ""], packing: Packing
) -> optax.GradientTransformationExtraArgs:
    """`steps` is the length of the whole training."""
    rate = _learning_rate(schedule, rates.learning_rate, steps)
    if optimizer == "adam":
        descent = optax.adam(rate)
    elif optimizer == "adamw":
        decay = optax.add_decayed_weights(rates.weight_decay * packing.kernels)
        descent = optax.chain(optax.scale_by_adam(), decay, optax.scale_by_learning_rate(rate))
    else:
        descent = _on_layers(optimizer(rate) if callable(optimizer) else optimizer, packing)
    return optax.chain(_add_penalties(rates.l1, rates.l2, packing.kernels), descent)


def _learning_rate(schedule: Any, peak: Float[ArrayLike, ""], steps: Int[Array, ""]) -> optax.ScalarOrSchedule:
    if schedule == "constant":
        return peak
    if schedule == "cosine":
        share = optax.cosine_decay_schedule(1.0, decay_steps=1)  # of the progress, as splits differ in length
        return lambda step: peak * share(step / steps)
    return schedule


def _add_penalties(l1: Array, l2: Array, kernels: np.ndarray) -> optax.GradientTransformation:
    """The slope of l1 Σ|w| + l2 Σw², with no factor of ½."""
    return optax.stateless(lambda slope, weights: slope + kernels * (l1 * jnp.sign(weights) + 2 * l2 * weights))


def _on_layers(own: Any, packing: Packing) -> optax.GradientTransformationExtraArgs:
    """A user's transformation sees the module's own tree of parameters, which masks and layer-wise rules need."""
    require(hasattr(own, "update"), f"trainer.optimizer must give an Optax transformation, not {type(own).__name__}.")
    own = optax.with_extra_args_support(own)

    def update(slope: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Array, Any]:
        slope = packing.unpacked(slope)
        for_line_search = {"grad": slope, "value_fn": lambda tree: extra["value_fn"](packing.packed(tree))}
        change, state = own.update(slope, state, packing.unpacked(params), value=extra["value"], **for_line_search)
        return packing.packed(change), state

    return optax.GradientTransformationExtraArgs(lambda params: own.init(packing.unpacked(params)), update)
