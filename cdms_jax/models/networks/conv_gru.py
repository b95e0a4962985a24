"""The network that reads the channels as a sequence."""

from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cdms_jax import features
from cdms_jax.errors import listed, require
from cdms_jax.models.networks.draws import Noise
from cdms_jax.models.networks.layers import LEAK, dense_stack
from cdms_jax.models.networks.network import Tuned
from cdms_jax.settings import require_positive


class Recurrent(nn.Module):
    filters: int
    units: int
    widths: tuple[int, ...]
    targets: int
    batch_norm: bool

    @nn.compact
    def __call__(self, x: Float[Array, "event channel quantity"], noise: Noise | None) -> Float[Array, "event target"]:
        highest = jax.lax.Precision.HIGHEST
        # A convolution whose window and stride are one channel is a dense layer on each channel.
        steps = nn.leaky_relu(nn.Dense(self.filters, precision=highest)(x), LEAK)
        cell = nn.GRUCell(self.units)
        state = jnp.zeros((len(x), self.units), x.dtype)
        with jax.default_matmul_precision("highest"):
            for channel in range(x.shape[1]):
                state, _ = cell(state, steps[:, channel])
        return dense_stack(state, self.widths, self.targets, batch_norm=self.batch_norm, noise=noise)


@dataclass(frozen=True)
class ConvGru(Tuned):
    kind = "conv_gru"
    dropout: float = 0.0
    filters: int = 80
    units: int = 100
    width: tuple[int, ...] = (50, 25, 10)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "model.", "filters", "units")
        require(all(width > 0 for width in self.width), f"model.width must be above zero, not {self.width}.")

    def module(self, targets: int) -> nn.Module:
        return Recurrent(self.filters, self.units, self.width, targets, self.batch_norm)

    def layout(self, names: tuple[str, ...]) -> np.ndarray:
        foreign = [name for name in names if not features.parse(name)]
        require(not foreign, f"model=conv_gru needs columns that belong to a channel, unlike {listed(foreign)}.")
        place = {name: index for index, name in enumerate(names)}
        grid = np.array(
            [
                [place.get(features.column(channel, quantity), -1) for quantity in features.QUANTITIES]
                for channel in features.channels_of(names)
            ]
        )
        return grid[:, (grid >= 0).any(axis=0)]
