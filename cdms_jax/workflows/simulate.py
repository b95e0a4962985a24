"""`simulate`: a source scan or a physics run with known truth, as an HDF5 file of traces."""

import json
import logging
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from cdms_jax import progress
from cdms_jax.errors import require
from cdms_jax.io.output import staged
from cdms_jax.io.paths import PathLike, as_path
from cdms_jax.settings import build, plain, preset
from cdms_jax.simulation.settings import SimulateSettings
from cdms_jax.simulation.traces import trace_batches
from cdms_jax.simulation.truth import plant

GROUPS = ("detector", "instability")  # the settings that have presets in conf/

_log = logging.getLogger(__name__)


def simulate(
    output: PathLike, settings: SimulateSettings | None = None, *, overwrite: bool = False, **keywords: Any
) -> pd.DataFrame:
    """Write simulated events to an .h5 file, and return each event's truth, which the file also holds."""
    values = preset("settings", settings) | keywords
    presets = {group: preset(group, values.get(group)) for group in GROUPS}
    chosen = build(SimulateSettings, values | presets)
    path = as_path(output)
    require(path.suffix.lower() in (".h5", ".hdf5"), f"{path}: the name must end in .h5.")
    for remark in chosen.without_effect():
        _log.warning(remark)
    truth = plant(chosen)
    with staged(path, overwrite=overwrite) as draft:
        _write(draft, truth, chosen)
    return truth


def _write(path: Path, truth: pd.DataFrame, settings: SimulateSettings) -> None:
    # Through a Python file, a full disk is an ordinary OSError.
    with path.open("w+b") as stream, h5py.File(stream, "w") as file:
        file.attrs["sample_rate"] = settings.sample_rate_hz
        file.attrs["pretrigger_samples"] = settings.trigger
        file.attrs["channels"] = settings.channels
        file.attrs["simulated"] = json.dumps(plain(settings))
        for name in _recorded(truth, settings):
            file[name] = truth[name].to_numpy()
        for name in truth:
            file[f"truth/{name}"] = truth[name].to_numpy()
        traces = file.create_dataset("traces", (len(truth), len(settings.channels), settings.samples), np.uint16)
        with progress.task("Simulating", len(truth)) as advance:
            start = 0
            for batch in trace_batches(truth, settings):
                traces[start : start + len(batch)] = batch
                start += len(batch)
                advance(len(batch))


def _recorded(truth: pd.DataFrame, settings: SimulateSettings) -> list[str]:
    """The columns that an experimenter would know."""
    names = [] if settings.uniform else ["x", "y"] if truth["x"].any() else ["y"]
    mixed = settings.triggers.random or settings.triggers.test
    return [*names, "time", "trigger_type"] if mixed else [*names, "time"]
