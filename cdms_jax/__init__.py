"""Positions in SuperCDMS detectors from raw phonon waveforms.

Names load on first use, so that importing the package costs nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

from cdms_jax.errors import CdmsError
from cdms_jax.version import __version__

if TYPE_CHECKING:
    from cdms_jax.selection.maps import projective_maps
    from cdms_jax.table.files import published_scan, read_table, write_table
    from cdms_jax.workflows.extract import calibration_of, extract
    from cdms_jax.workflows.reproduce import reproduce
    from cdms_jax.workflows.run import Run, load
    from cdms_jax.workflows.select import select
    from cdms_jax.workflows.simulate import simulate
    from cdms_jax.workflows.train import train

_HOMES = {
    "Run": "workflows.run",
    "calibration_of": "workflows.extract",
    "extract": "workflows.extract",
    "load": "workflows.run",
    "projective_maps": "selection.maps",
    "published_scan": "table.files",
    "read_table": "table.files",
    "reproduce": "workflows.reproduce",
    "select": "workflows.select",
    "simulate": "workflows.simulate",
    "train": "workflows.train",
    "write_table": "table.files",
}

__all__ = [
    "CdmsError",
    "Run",
    "__version__",
    "calibration_of",
    "extract",
    "load",
    "projective_maps",
    "published_scan",
    "read_table",
    "reproduce",
    "select",
    "simulate",
    "train",
    "write_table",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
