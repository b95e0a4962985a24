"""The user's own objects, which `_target_` names on the command line or in their config folder."""

import inspect
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cdms_jax.cli.own_code import code_of
from cdms_jax.errors import CdmsError, require
from cdms_jax.models import KINDS
from cdms_jax.settings import OWN, Made

TARGET = "_target_"
_HYDRAS_KEYS = ("_partial_", "_convert_", "_recursive_")


def instantiated(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A training's settings with the objects made. Modules are also looked for in `folder`."""
    result = dict(values)
    if _names_target(values.get("model")):
        result["model"] = _made(_without_kind(values["model"]), "model", folder)
    if isinstance(trainer := values.get("trainer"), dict):
        result["trainer"] = {
            name: _made(value, f"trainer.{name}", folder) if _names_target(value) else value
            for name, value in trainer.items()
        }
    return result


def named_model(values: dict[str, Any]) -> Any:
    """Takes `model.*` out of a command's settings, as a constructor that the run's stored settings complete."""
    if not (model := values.pop("model", None)):
        return None
    require(_names_target(model), "A run's model cannot be changed. Name only your own class, with model._target_=.")
    return _made(_without_kind(model) | {"_partial_": True}, "model", Path.cwd()).value


def _names_target(value: Any) -> bool:
    return isinstance(value, dict) and TARGET in value


def _without_kind(model: dict[str, Any]) -> dict[str, Any]:
    """Without what the default preset left there."""
    return {name: value for name, value in model.items() if name != "kind" or str(value) not in KINDS}


def _made(config: dict[str, Any], setting: str, folder: Path) -> Made:
    from hydra.errors import InstantiationException
    from hydra.utils import get_object, instantiate

    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # last, so that it hides no installed package
    try:
        target = get_object(str(config[TARGET]))
        is_partial = setting != "model" and _lacks_arguments(target, config)
        value = instantiate({"_partial_": is_partial, "_convert_": "all"} | config)
    except (InstantiationException, ImportError, TypeError, ValueError) as error:
        raise CdmsError(f"{setting}._target_={config[TARGET]} cannot be made: {_cause(error)}") from error
    return Made(value, _recipe(config), "".join(code_of(name, get_object(name)) for name in _targets_in(config)))


def _targets_in(config: Any) -> Iterator[str]:
    """Nested ones too, such as a pipeline's steps."""
    if _names_target(config):
        yield str(config[TARGET])
    if isinstance(config, dict | list):
        for item in config.values() if isinstance(config, dict) else config:
            yield from _targets_in(item)


def _lacks_arguments(target: Any, config: dict[str, Any]) -> bool:
    """As do a loss, a schedule, and an optimizer without its learning rate: the trainer will call them."""
    if not inspect.isfunction(target):
        return False
    keywords = {name: value for name, value in config.items() if not name.startswith("_")}
    signature = inspect.signature(target)
    given = signature.bind_partial(*config.get("_args_", ()), **keywords).arguments  # which refuses unknown names
    required = (one for one in signature.parameters.values() if one.default is one.empty)
    return any(one.name not in given and one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD) for one in required)


def _cause(error: BaseException) -> str:
    """The innermost error, and its place if that is in the user's code."""
    while error.__cause__:
        error = error.__cause__
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<")]
    in_own_code = frames and not {"site-packages", "importlib", "cdms_jax"} & set(Path(frames[-1].filename).parts)
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if in_own_code else ""
    return " ".join(str(error).split()) + place


def _recipe(config: Any) -> Any:
    """A config as a run stores it: with bare names, which nothing can import."""
    if isinstance(config, list):
        return [_recipe(item) for item in config]
    if not isinstance(config, dict):
        return config
    name = {OWN: str(config[TARGET]).rpartition(".")[2]} if TARGET in config else {}
    arguments = {key: value for key, value in config.items() if key not in (TARGET, *_HYDRAS_KEYS)}
    return name | {key.strip("_"): _recipe(value) for key, value in arguments.items()}
