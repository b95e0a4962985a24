"""A user's Flax linen module on our trainer."""

import inspect
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from flax.core import DenyList
from flax.errors import InvalidRngError, ModifyScopeVariableError
from jaxtyping import Array, Float

from cdms_jax.errors import CdmsError, listed, require
from cdms_jax.models.base import Params
from cdms_jax.models.networks import draws
from cdms_jax.models.networks.draws import Noise
from cdms_jax.models.networks.network import Network, collections_of
from cdms_jax.settings import is_hashable

_FOR_TRAINING = ("train", "training", "is_train", "is_training")
_FOR_PREDICTION = ("deterministic", "use_running_average")


@dataclass(frozen=True)
class OwnNetwork(Network):
    """Calls `module(x, train)` on standardised features (event, feature), with the random stream `dropout`."""

    kind = "own"
    own: Any = field(default=None, compare=False)
    identity: Any = field(init=False)  # compiled programs are kept under it

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "identity", self.own if is_hashable(self.own) else id(self.own))
        lacking = f"{type(self.own).__name__} must have a method __call__(self, x, train)."
        require(callable(self.own), lacking)
        arguments, keywords = self._flags(True)
        require(self._takes("x", *arguments, **keywords), lacking)

    def init(self, key: Array, x: Array, targets: int) -> Params:
        streams = {"params": key, "dropout": jax.random.fold_in(key, 0)}
        output, variables = self.own.init_with_output(streams, x, True, method=self._call)
        shape = getattr(output, "shape", None)
        require(
            shape == (len(x), targets) or (shape == (len(x),) and targets == 1),
            f"{type(self.own).__name__} must return an array (event, target), here {(len(x), targets)}, "
            f"and not {shape or type(output).__name__}.",
        )
        self._require_a_fixed_prediction(variables, x)
        return dict(variables)

    def apply(self, variables: Params, x: Array, noise: Noise | None) -> tuple[Float[Array, "event target"], Params]:
        streams = None if noise is None else {"dropout": draws.key_of(noise.salt)}
        with jax.default_matmul_precision("highest"):  # a GPU would otherwise round to TF32
            output, statistics = self.own.apply(
                variables, x, noise is not None, method=self._call, rngs=streams, mutable=collections_of(variables)
            )
        self._require_no_growth(variables, statistics)
        return output.reshape(len(x), -1).astype(jnp.float32), statistics

    def _call(self, module: Any, x: Array, train: bool) -> Any:
        arguments, keywords = self._flags(train)
        return module(x, *arguments, **keywords)

    def _flags(self, train: bool) -> tuple[tuple[bool, ...], dict[str, bool]]:
        """By name where the module has one of the usual names, and else as its second argument, if that is a flag."""
        parameters = inspect.signature(self.own).parameters
        named = dict.fromkeys(_FOR_TRAINING, train) | dict.fromkeys(_FOR_PREDICTION, not train)
        keywords = {name: flag for name, flag in named.items() if name in parameters}
        if keywords and self._takes("x", **keywords):
            return (), keywords
        second = list(parameters.values())[1:2]
        may_be_a_flag = all(one.default is one.empty or isinstance(one.default, bool) for one in second)
        return ((train,), {}) if may_be_a_flag and self._takes("x", train) else ((), {"train": train})

    def _takes(self, *arguments: Any, **keywords: Any) -> bool:
        try:
            inspect.signature(self.own).bind(*arguments, **keywords)
        except TypeError:
            return False
        return True

    def _require_no_growth(self, before: Params, after: Params) -> None:
        grown = [name for name in after if len(jax.tree.leaves(after[name])) > len(jax.tree.leaves(before[name]))]
        require(
            not grown,
            f"{type(self.own).__name__} adds to its collection {listed(grown)} at every call, as `sow` does. "
            "The trainer uses no sown value: remove the call, or sow into 'intermediates'.",
        )

    def _require_a_fixed_prediction(self, variables: Params, x: Array) -> None:
        """Or an event's position would depend on chance, or on the events that came before."""
        try:
            self.own.apply(variables, x, False, method=self._call, mutable=DenyList("batch_stats"))
        except (InvalidRngError, ModifyScopeVariableError) as error:
            raise CdmsError(
                f"{type(self.own).__name__} still draws random numbers or updates its batch_stats when train is False. "
                "Give Dropout deterministic=not train, and BatchNorm use_running_average=not train."
            ) from error
