"""Check this machine's GPU against its CPU, and time it. Needs neither Hydra nor any data: python scripts/gpu_check.py

It prints rows for docs/benchmarks.md. With --rehearse it runs small, on whatever device JAX has, and its timings mean
nothing.
"""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import h5py
import jax
import numpy as np
import pandas as pd

import cdms_jax as cdms
from cdms_jax import runtime
from cdms_jax.pulses import batch
from cdms_jax.pulses.settings import PulseSettings, windows_for
from scripts.benchmarks.markdown import markdown
from scripts.benchmarks.own_model import Dnn2
from scripts.benchmarks.timing import first_and_best

_QUICK = {"features": "reduced", "seeds": 3, "split": {"inner_folds": 2}}
_SHORT = {"epochs": 3}
# Each one's settings, and its tolerance in mm. Training a network amplifies rounding, so those are short and loose.
MODELS = {
    "blend": ({"model": "blend"}, 1e-2),
    "lasso": (_QUICK | {"model": "lasso"}, 1e-4),
    "ridge": (_QUICK | {"model": "ridge"}, 1e-4),
    "pruned": (_QUICK | {"model": "pruned"}, 1e-4),
    "dnn2": (_QUICK | {"model": "dnn2", "trainer": _SHORT}, 2e-2),
}
_REHEARSED = ("blend", "lasso")
_CROSSED_MM = 1e-3
_RESIDENT_CALLS = 10


def work(folder, name, models):
    """What both devices do. All fits use the table of the first, so that each step is compared by itself."""
    earlier = folder / "here.parquet" if name == "cpu" else None
    cdms.write_table(cdms.extract(folder / "scan.h5", calibration=earlier), folder / f"{name}.parquet")
    for model in models:
        run = cdms.train(folder / "here.parquet", **MODELS[model][0])
        run.save(folder / f"{name}_{model}")
        crossed = cdms.load(folder / f"here_{model}").predict(folder / "here.parquet")
        cdms.write_table(crossed, folder / f"{name}_{model}.parquet")


def agreement(folder, models):
    """What was compared, the largest difference, and its limit."""
    work(folder, "here", models)
    on_the_cpu = os.environ | {"JAX_PLATFORMS": "cpu", runtime.ACCELERATOR_PATH: ""}
    subprocess.run([sys.executable, __file__, "--on-cpu", folder, "--models", *models], env=on_the_cpu, check=True)
    here, cpu = (cdms.read_table(folder / f"{name}.parquet") for name in ("here", "cpu"))
    yield "flags that differ", (here["flags"] != cpu["flags"]).sum(), 0
    yield "crossing times (µs)", 1e6 * _largest(here, cpu, r"^P.[rf]\d\d$"), 0.02
    for what, columns in (("one-template", "amp$"), ("multi-template", r"amp\d$")):
        yield f"{what} amplitudes (share of the largest)", _largest(here, cpu, columns) / here["PFamp"].max(), 2e-3
    for model in models:
        fitted = [cdms.load(folder / f"{name}_{model}").predictions for name in ("here", "cpu")]
        yield f"{model}, fitted on each (mm)", _largest(*fitted, "^y_(pred|sigma)"), MODELS[model][1]
        crossed = [cdms.read_table(folder / f"{name}_{model}.parquet") for name in ("here", "cpu")]
        yield f"{model}, saved here and used on each (mm)", _largest(*crossed, "^y_(pred|sigma)"), _CROSSED_MM


def _largest(one, other, columns):
    return (one.filter(regex=columns) - other.filter(regex=columns)).abs().max(axis=None)


def timings(folder, events, seeds, epochs, *, whole):
    """Each kind of work, its figure and unit, and the target for one H100."""
    with h5py.File(folder / "scan.h5") as file:
        distinct = file["traces"][:]
    table = cdms.read_table(folder / "here.parquet")
    traces = distinct[np.arange(events) % len(distinct)]
    yield "Full extraction, resident data", _resident_rate(distinct, table), "events/s", "1,000,000"
    yield "Full extraction, from host memory", events / _seconds(cdms.extract, traces), "events/s", "200,000"
    many = table.iloc[np.arange(events) % len(table)]
    yield (
        "`predict` from waveform amplitudes",
        events / _seconds(cdms.load(folder / "here_blend").predict, many),
        "rows/s",
        "",
    )
    if not whole:
        return
    networks = _QUICK | {"trainer": {"epochs": epochs}, "split": {"inner_folds": 0}}
    yield (
        f"{seeds} DNN-2 seeds of {epochs} epochs",
        _seconds(cdms.train, table, **networks | {"model": "dnn2", "seeds": seeds}),
        "s",
        "10",
    )
    yield (
        "The same for 50 seeds of a user's module",
        _seconds(cdms.train, table, **networks | {"model": Dnn2(), "seeds": 50}),
        "s",
        "",
    )
    yield "The default model, each position left out", _seconds(cdms.train, table, split="leave_one_out"), "s", ""


def _seconds(function, *arguments, **settings):
    return first_and_best(functools.partial(function, *arguments, **settings), repeats=1)[2]


def _resident_rate(traces, table):
    windows = windows_for(PulseSettings(), samples=4096, sample_rate_hz=1.25e6, trigger=500)
    filters = cdms.calibration_of(table).filters(tuple("ABCDF"), windows)
    size = batch.events_per_call(*traces.shape[1:])
    resident = runtime.to_devices_split((traces[np.arange(size) % len(traces)], np.zeros(size, bool)))

    def calls():
        return jax.block_until_ready([batch.on_device(*resident, filters, windows) for _ in range(_RESIDENT_CALLS)])

    return _RESIDENT_CALLS * size / _seconds(calls)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--on-cpu", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--models", nargs="*", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.on_cpu:
        return work(arguments.on_cpu, "cpu", arguments.models)
    small = arguments.rehearse
    if runtime.has_only_cpus() and not small:
        return "JAX sees no GPU. Install its CUDA build with: pip install '.[cuda]'"
    print(f"{runtime.describe_devices()}; JAX {jax.__version__}; simulated data.\n")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cdms.simulate(folder / "scan.h5", events_per_position=60 if small else 564)
        checks = list(agreement(folder, _REHEARSED if small else list(MODELS)))
        for what, difference, limit in checks:
            print(f"{'ok  ' if difference <= limit else 'FAIL'} {what}: {difference:.2g} (limit {limit:g})")
        rows = timings(folder, 500 if small else 200_000, seeds=1000, epochs=500, whole=not small)
        print("\n" + markdown(pd.DataFrame(rows, columns=["work", "measured", "unit", "target on one H100"])))
    return 0 if all(difference <= limit for _, difference, limit in checks) else 1


if __name__ == "__main__":
    sys.exit(main())
