"""Frozen settings dataclasses, built from plain mappings and from the presets in conf/."""

import dataclasses
import functools
import math
import numbers
import types
import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from cdms_jax.errors import CdmsError, require, suggestion

_PACKAGE = Path(__file__).parent
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
OWN = "own"  # in stored settings, the key of the bare name of a user's object
_WORDS = {int: "a whole number", float: "a finite number", bool: "true or false", str: "text"}


class Made(NamedTuple):
    """A user's object, and the config that it was made from, in the form that `described` gives."""

    value: Any
    recipe: dict[str, Any]
    code: str  # a checksum of its source, so that work done before an edit is not taken for done


def build[T](kind: type[T], values: Mapping[str, Any] | T | None, prefix: str = "") -> T:
    """Make the dataclass `kind`, refusing unknown names and values of the wrong type."""
    if isinstance(values, kind):
        return values
    values = {} if values is None else values
    if not isinstance(values, Mapping):
        raise CdmsError(f"{prefix.rstrip('.')} is a group of settings, and cannot be {values!r}.")
    hints = typing.get_type_hints(kind)
    names = _names(kind)
    for name in values:
        if name not in names:
            known = [prefix + other for other in names]
            hint = suggestion(f"{prefix}{name}", known) if known else "This one takes no settings."
            raise CdmsError(f"There is no setting {prefix}{name}. {hint}")
    return kind(**{name: _convert(hints[name], value, prefix + name) for name, value in values.items()})


def plain(settings: Any) -> Any:
    """The inverse of `build`: nested dicts and lists that JSON and YAML can hold."""
    if dataclasses.is_dataclass(settings):
        return {name: plain(getattr(settings, name)) for name in _names(settings)}
    return [plain(item) for item in settings] if isinstance(settings, tuple) else settings


def written_defaults(kind: type) -> dict[str, Any]:
    """As they are written, with no settings built."""
    names = _names(kind)
    fields = (field for field in dataclasses.fields(kind) if field.name in names)
    return {
        field.name: plain(field.default_factory() if callable(field.default_factory) else field.default)
        for field in fields
    }


def described(value: Any) -> Any:
    """As `plain`, for a user's objects too. Each becomes its bare name and its arguments, and never its code."""
    if value is None or isinstance(value, bool):
        return value
    for kind, to_plain in ((numbers.Integral, int), (numbers.Real, float), (str, str)):
        if isinstance(value, kind):
            return to_plain(value)  # type: ignore[arg-type]
    if isinstance(value, Mapping):
        return {str(name): described(item) for name, item in value.items()}
    if type(value) in (tuple, list):
        return [described(item) for item in value]
    if isinstance(value, functools.partial):
        return described(value.func) | described(value.keywords)
    if callable(value) and hasattr(value, "__name__"):
        return {OWN: value.__name__}
    return {OWN: type(value).__name__} | described(_arguments_of(value))


def flattened(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under dotted names."""
    result: dict[str, Any] = {}
    for name, value in values.items():
        result |= flattened(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {f"{prefix}{name}": value}
    return result


def preset(group: str, choice: Any) -> dict[str, Any]:
    """The settings in conf/GROUP/CHOICE.yaml, or those of a dataclass.

    A mapping stands for itself, on top of the preset under `name`.
    """
    if dataclasses.is_dataclass(choice):
        return {name: getattr(choice, name) for name in _names(choice)}
    if not isinstance(choice, str):
        require(isinstance(choice, Mapping | None), f"{group} must be a name or a mapping, not {choice!r}.")
        values = dict(choice or {})
        return (preset(group, values.pop("name")) if "name" in values else {}) | values
    require_choice(choice, group, presets(group))
    return yaml.safe_load((CONF / group / f"{choice}.yaml").read_text(encoding="utf-8"))


def presets(group: str, folders: Iterable[Path] = (CONF,)) -> list[str]:
    return sorted({path.stem for folder in folders for path in (folder / group).glob("*.yaml")})


def is_hashable(value: object) -> bool:
    """Compiled programs are kept under their settings."""
    try:
        hash(value)
    except TypeError:
        return False
    return True


def require_positive(settings: object, prefix: str, *names: str, or_zero: bool = False) -> None:
    for name in names:
        value = getattr(settings, name)
        bound = "zero or more" if or_zero else "above zero"
        valid = value is None or value > 0 or (or_zero and value == 0)
        require(valid, f"{prefix}{name} must be {bound}, not {value}.")


def require_choice(value: str, name: str, choices: Iterable[str]) -> None:
    choices = list(choices)
    if value not in choices:
        raise CdmsError(f"{name} cannot be {value!r}. {suggestion(value, choices)}")


def _names(settings: Any) -> list[str]:
    """A dataclass's settings: the fields that it takes and shows."""
    return [field.name for field in dataclasses.fields(settings) if field.init and field.repr]


def _arguments_of(own: Any) -> dict[str, Any]:
    """Those of a dataclass or an estimator, less the functions and other objects that were left at their defaults."""
    if hasattr(own, "get_params"):
        return own.get_params(deep=False)
    if not dataclasses.is_dataclass(own):
        return {}
    names = _names(own)
    values = {field: getattr(own, field.name) for field in dataclasses.fields(own) if field.name in names}
    return {
        field.name: value
        for field, value in values.items()
        if value is not field.default or not callable(value)
        if (field.name, value is None) != ("name", True)  # which every Flax module has
    }


def _convert(hint: Any, value: Any, name: str) -> Any:
    origin = typing.get_origin(hint)
    options = typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        if value is None and type(None) in options:
            return None
        # Of `float | tuple[float, ...]`, take the option whose form the value has.
        options = tuple(option for option in options if option is not type(None))
        if Any in options and not isinstance(value, str | numbers.Number):  # a user's own object
            return value
        alike = [option for option in options if (typing.get_origin(option) is tuple) == _is_list(value)]
        return _convert((alike or options)[0], value, name)
    if origin is tuple:
        return tuple(_convert(options[0], item, name) for item in (value if _is_list(value) else [value]))
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return build(hint, value, name + ".")
    if hint not in _WORDS:
        return value
    number = isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
    if hint is float and number:
        return float(value)
    if hint is int and number and value == int(value):
        return int(value)
    if hint is str and isinstance(value, str | numbers.Integral) and not isinstance(value, bool):
        return str(value)
    if hint is bool and isinstance(value, bool):
        return value
    raise CdmsError(f"{name} must be {_WORDS[hint]}, not {value!r}.")


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
