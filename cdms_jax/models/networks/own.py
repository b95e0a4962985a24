"""A user's Flax linen module on our trainer."""

import inspect
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cdms_jax.errors import require
from cdms_jax.models.base import Params
from cdms_jax.models.networks import draws
from cdms_jax.models.networks.draws import Noise
from cdms_jax.models.networks.network import Network, collections_of
from cdms_jax.settings import is_hashable


@dataclass(frozen=True)
class OwnNetwork(Network):
    """Calls `module(x, train)` on standardised features (event, feature), with the random stream `dropout`."""

    kind = "own"
    own: Any = field(default=None, compare=False)
    identity: Any = field(init=False)  # compiled programs are kept under it

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "identity", self.own if is_hashable(self.own) else id(self.own))
        require(
            self._takes("x", "train") or self._takes("x", train=True),
            f"{type(self.own).__name__} must have a method __call__(self, x, train).",
        )

    def init(self, key: Array, x: Array, targets: int) -> Params:
        streams = {"params": key, "dropout": jax.random.fold_in(key, 0)}
        output, variables = self.own.init_with_output(streams, x, True, method=self._call)
        shape = getattr(output, "shape", None)
        require(
            shape == (len(x), targets) or (shape == (len(x),) and targets == 1),
            f"{type(self.own).__name__} must return an array (event, target), here {(len(x), targets)}, "
            f"and not {shape or type(output).__name__}.",
        )
        return dict(variables)

    def apply(self, variables: Params, x: Array, noise: Noise | None) -> tuple[Float[Array, "event target"], Params]:
        streams = None if noise is None else {"dropout": draws.key_of(noise.salt)}
        with jax.default_matmul_precision("highest"):  # a GPU would otherwise round to TF32
            output, statistics = self.own.apply(
                variables, x, noise is not None, method=self._call, rngs=streams, mutable=collections_of(variables)
            )
        return output.reshape(len(x), -1).astype(jnp.float32), statistics

    def _call(self, module: Any, x: Array, train: bool) -> Any:
        return module(x, train) if self._takes("x", "train") else module(x, train=train)

    def _takes(self, *arguments: Any, **keywords: Any) -> bool:
        try:
            inspect.signature(self.own).bind(*arguments, **keywords)
        except TypeError, ValueError:
            return False
        return True
