"""Models that fit arrays, many splits at once. A new built-in one is a module, a line here and a file in conf/model."""

import importlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from cdms_jax.settings import OWN, build, described, plain, preset, require_choice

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


def as_model(choice: Any) -> "Model":
    """From a preset's name, a mapping, a `Model`, a Flax module or a scikit-learn regressor."""
    if choice is None or isinstance(choice, str | Mapping):
        return build_model(preset("model", choice or DEFAULT))
    from cdms_jax.models.own.adopting import adopted

    return adopted(choice)


def build_model(settings: Mapping[str, Any]) -> "Model":
    """The inverse of `model_settings`. A user's own model gets a stand-in, as settings name no code to run."""
    if OWN in settings:
        from cdms_jax.models.own.loading import Unnamed

        return Unnamed(dict(settings))
    values = dict(settings)
    return build(model_class(str(values.pop("kind", DEFAULT))), values, "model.")


def model_settings(model: "Model") -> dict[str, Any]:
    own = own_object(model)
    values = plain(model) if own is None else described(own)
    if takes_trainer(model):
        values.pop("trainer", None)  # a group of settings of its own
    return {"kind": values.get(OWN) or model.kind, **values}


def own_object(model: object) -> Any:
    """The user's object that a model is or wraps. None for a built-in model."""
    is_ours = type(model).__module__.startswith(f"{__name__}.")
    return getattr(model, "own", None) if is_ours else model


def takes_trainer(choice: Any) -> bool:
    from cdms_jax.models.networks.settings import Trainer

    return isinstance(getattr(as_model(choice), "trainer", None), Trainer)


def __getattr__(name: str) -> "type[Model]":
    """The built-in classes, as in `from cdms_jax.models import Ridge`."""
    for kind, (_, class_name) in KINDS.items():
        if class_name == name:
            return model_class(kind)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
