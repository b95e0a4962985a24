"""A user's object as a `Model`."""

import dataclasses
import inspect
import sys
from typing import Any

from cdms_jax.errors import CdmsError, require
from cdms_jax.models.base import Model
from cdms_jax.settings import is_hashable


def adopted(own: Any) -> Model:
    if inspect.isclass(own):
        raise CdmsError(f"model is the class {own.__name__}. Give an object of it: {own.__name__}(...).")
    if isinstance(own, Model):
        model = _with_tuples(own)
        name = type(own).__name__
        require(is_hashable(model), f"{name} must be a frozen dataclass of numbers, text, tuples and functions.")
        return model
    linen = sys.modules.get("flax.linen")  # whoever has a module has imported Flax
    if linen and isinstance(own, linen.Module):
        from cdms_jax.models.networks.own import OwnNetwork

        return OwnNetwork(own=_with_tuples(own))
    if hasattr(own, "fit") and hasattr(own, "predict"):
        from cdms_jax.models.own.estimator import Regressor

        return Regressor(own)
    raise CdmsError(
        "model must be a preset's name, a mapping, a cdms.Model, a Flax linen module or a scikit-learn regressor, "
        f"not {type(own).__name__}."
    )


def _with_tuples(own: Any) -> Any:
    """In place of the lists that a config gives."""
    fields = dataclasses.fields(own) if dataclasses.is_dataclass(own) else ()
    values = {field.name: getattr(own, field.name) for field in fields if field.init and field.repr}
    lists = {name: tuple(value) for name, value in values.items() if isinstance(value, list)}
    return dataclasses.replace(own, **lists) if lists else own
