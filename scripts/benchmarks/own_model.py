"""DNN-2 as a user would write it, from stock Flax layers."""

import flax.linen as nn


class Dnn2(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(not train, momentum=0.9, use_fast_variance=False)(nn.Dense(32)(x))
        return nn.Dense(1)(nn.Dropout(0.5, deterministic=not train)(nn.leaky_relu(x, 0.01)))
