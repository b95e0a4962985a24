"""What a result was made from and with."""

import functools
import importlib.metadata
import platform
from collections.abc import Mapping
from typing import Any

from cdms_jax import runtime
from cdms_jax.version import __version__

_PACKAGES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "scipy", "pandas")


def provenance(checksums: Mapping[str, str]) -> dict[str, Any]:
    return {"inputs_sha256": dict(checksums), "device": runtime.describe_devices(), "versions": _versions()}


@functools.cache
def _versions() -> dict[str, str]:
    return {"cdms_jax": __version__, "python": platform.python_version()} | {
        name: importlib.metadata.version(name) for name in _PACKAGES
    }
