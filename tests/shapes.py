"""Makes the package's functions check the shapes in their signatures, with one meaning for each axis in a call."""

import functools
import importlib
import inspect
import pkgutil
import typing

import jaxtyping

import cdms_jax


def enforce():
    names = [
        found.name for found in pkgutil.walk_packages(cdms_jax.__path__, "cdms_jax.") if "__main__" not in found.name
    ]
    modules = [importlib.import_module(name) for name in names]
    classes = {one for module in modules for one in vars(module).values() if inspect.isclass(one) and _is_ours(one)}
    wrapped = functools.cache(checked)
    for home in [*modules, *classes]:
        for name, value in list(vars(home).items()):
            if inspect.isfunction(value) and _is_ours(value) and wrapped(value) is not value:
                setattr(home, name, wrapped(value))


def checked(function):
    """NumPy's and JAX's arrays may stand for each other."""
    shapes = {name: shape for name, hint in function.__annotations__.items() if (shape := _shape_in(hint))}
    if not shapes:
        return function
    signature = inspect.signature(function)

    def check(values):
        for name, value in values.items():
            if name in shapes and value is not None and not isinstance(value, shapes[name]):
                found = f"{getattr(value, 'dtype', type(value))}{getattr(value, 'shape', '')}"
                raise AssertionError(
                    f"{function.__module__}.{function.__qualname__}: {name} is {found}, not {shapes[name]}"
                )

    @functools.wraps(function)
    def wrapper(*arguments, **named):
        with jaxtyping.jaxtyped("context"):
            check(signature.bind(*arguments, **named).arguments)
            result = function(*arguments, **named)
            check({"return": result})
        return result

    return wrapper


def _is_ours(value):
    return (value.__module__ or "").startswith("cdms_jax")


def _shape_in(hint):
    options = [one for one in typing.get_args(hint) if one is not type(None)]
    if typing.get_origin(hint) in (typing.Union, type(int | None)) and len(options) == 1:
        return _shape_in(options[0])
    is_array = inspect.isclass(hint) and issubclass(hint, jaxtyping.AbstractArray)
    return hint.dtype[typing.Any, hint.dim_str] if is_array else None
