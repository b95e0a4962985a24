"""Positions in SuperCDMS detectors from raw phonon waveforms.

Names load on first use, so that importing the package costs nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

from cdms_jax.errors import CdmsError
from cdms_jax.version import __version__

if TYPE_CHECKING:
    from cdms_jax.detector import Detector as Detector
    from cdms_jax.evaluation.settings import TrainSettings as TrainSettings
    from cdms_jax.evaluation.splits import Split as Split
    from cdms_jax.io.traces.base import ReadSettings as ReadSettings
    from cdms_jax.models.base import Estimate as Estimate
    from cdms_jax.models.base import Fit as Fit
    from cdms_jax.models.base import Model as Model
    from cdms_jax.models.data import TrainingData as TrainingData
    from cdms_jax.models.exhibits import Bars as Bars
    from cdms_jax.models.exhibits import Curves as Curves
    from cdms_jax.models.exhibits import Listing as Listing
    from cdms_jax.models.networks.settings import Trainer as Trainer
    from cdms_jax.paper.settings import StudySettings as StudySettings
    from cdms_jax.pulses.settings import PulseSettings as PulseSettings
    from cdms_jax.selection.maps import projective_maps as projective_maps
    from cdms_jax.selection.settings import SelectSettings as SelectSettings
    from cdms_jax.simulation.settings import SimulateSettings as SimulateSettings
    from cdms_jax.table.files import published_scan as published_scan
    from cdms_jax.table.files import read_table as read_table
    from cdms_jax.table.files import write_table as write_table
    from cdms_jax.workflows.compare import compare as compare
    from cdms_jax.workflows.extract import calibration_of as calibration_of
    from cdms_jax.workflows.extract import extract as extract
    from cdms_jax.workflows.kernels import event_function as event_function
    from cdms_jax.workflows.kernels import measure_trace as measure_trace
    from cdms_jax.workflows.reproduce import reproduce as reproduce
    from cdms_jax.workflows.run import Run as Run
    from cdms_jax.workflows.run import load as load
    from cdms_jax.workflows.select import select as select
    from cdms_jax.workflows.simulate import simulate as simulate
    from cdms_jax.workflows.train import train as train

_HOMES = {
    "Bars": "models.exhibits",
    "Curves": "models.exhibits",
    "Detector": "detector",
    "Estimate": "models.base",
    "Fit": "models.base",
    "Listing": "models.exhibits",
    "Model": "models.base",
    "PulseSettings": "pulses.settings",
    "ReadSettings": "io.traces.base",
    "Run": "workflows.run",
    "SelectSettings": "selection.settings",
    "SimulateSettings": "simulation.settings",
    "Split": "evaluation.splits",
    "StudySettings": "paper.settings",
    "TrainSettings": "evaluation.settings",
    "Trainer": "models.networks.settings",
    "TrainingData": "models.data",
    "calibration_of": "workflows.extract",
    "compare": "workflows.compare",
    "event_function": "workflows.kernels",
    "extract": "workflows.extract",
    "load": "workflows.run",
    "measure_trace": "workflows.kernels",
    "projective_maps": "selection.maps",
    "published_scan": "table.files",
    "read_table": "table.files",
    "reproduce": "workflows.reproduce",
    "select": "workflows.select",
    "simulate": "workflows.simulate",
    "train": "workflows.train",
    "write_table": "table.files",
}

__all__ = ["CdmsError", "__version__", *_HOMES]


def __getattr__(name: str) -> Any:
    if name == "models":
        return importlib.import_module(f"{__name__}.models")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
