"""The multilayer perceptron."""

from dataclasses import dataclass

import flax.linen as nn
from jaxtyping import Array, Float

from cdms_jax.errors import require
from cdms_jax.models.networks.draws import Noise
from cdms_jax.models.networks.layers import dense_stack
from cdms_jax.models.networks.network import Tuned
from cdms_jax.settings import require_positive


class Perceptron(nn.Module):
    widths: tuple[int, ...]
    targets: int
    batch_norm: bool

    @nn.compact
    def __call__(self, x: Float[Array, "event feature"], noise: Noise | None) -> Float[Array, "event target"]:
        return dense_stack(x, self.widths, self.targets, batch_norm=self.batch_norm, noise=noise)


@dataclass(frozen=True)
class Mlp(Tuned):
    kind = "mlp"
    depth: int = 2  # linear layers, as in the paper's DNN-k: one more than the hidden layers
    width: int | tuple[int, ...] = 32  # of every hidden layer, or of each

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "model.", "depth")
        require(all(width > 0 for width in self.widths), f"model.width must be above zero, not {self.width}.")
        require(
            len(self.widths) == self.depth - 1,
            f"model.width lists {len(self.widths)} hidden layers, which needs model.depth={len(self.widths) + 1}.",
        )

    @property
    def widths(self) -> tuple[int, ...]:
        return self.width if isinstance(self.width, tuple) else (self.width,) * (self.depth - 1)

    def module(self, targets: int) -> nn.Module:
        return Perceptron(self.widths, targets, self.batch_norm)
