"""Models that fit arrays, many splits at once. A new one is a module, a line here and a file in conf/model."""

import importlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from cdms_jax.settings import build, plain, require_choice

if TYPE_CHECKING:
    from cdms_jax.models.base import Model

DEFAULT = "blend"
# They load on demand, so that a linear model does not wait for Flax.
KINDS = {
    "blend": ("blend", "Blend"),
    "ols": ("linear.ridge", "Ols"),
    "ridge": ("linear.ridge", "Ridge"),
    "lasso": ("linear.lasso", "Lasso"),
    "pruned": ("linear.pruned", "Pruned"),
    "sinh": ("sinh", "Sinh"),
    "mlp": ("networks.mlp", "Mlp"),
    "conv_gru": ("networks.conv_gru", "ConvGru"),
    "symbolic": ("symbolic.search", "Symbolic"),
}


def model_class(kind: str) -> "type[Model]":
    require_choice(kind, "model", KINDS)
    module, name = KINDS[kind]
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)


def build_model(settings: Mapping[str, Any]) -> "Model":
    values = dict(settings)
    return build(model_class(str(values.pop("kind", DEFAULT))), values, "model.")


def model_settings(model: "Model") -> dict[str, Any]:
    return {"kind": model.kind, **{name: value for name, value in plain(model).items() if name != "trainer"}}
