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
from scripts.benchmarks.timing import clock_of, in_turn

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
_COLUMNS = ["work", "measured", "target on one H100", "met", "first call (s)"]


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
    """Infinite if only one of the tables has a value somewhere."""
    one, other = one.filter(regex=columns), other.filter(regex=columns)
    return (one - other).abs().max(axis=None) if one.isna().equals(other.isna()) else np.inf


def timings(folder, events, *, whole):
    """A row for each kind of work, with the target for one H100."""
    with h5py.File(folder / "scan.h5") as file:
        distinct = file["traces"][:]
    table = cdms.read_table(folder / "here.parquet")
    traces = distinct[np.arange(events) % len(distinct)]
    many = table.iloc[np.arange(events) % len(table)]
    predict = cdms.load(folder / "here_blend").predict
    yield _rate("Full extraction, resident data", *_resident_calls(distinct, table), least=1_000_000)
    yield _rate(f"Full extraction of {events:,} from host memory", lambda: cdms.extract(traces), events, least=200_000)
    yield _rate("`predict` from waveform amplitudes", lambda: predict(many), events)
    if not whole:
        return
    train = functools.partial(cdms.train, table)
    network = functools.partial(train, features="reduced", trainer={"epochs": 500}, split={"inner_folds": 0})
    yield _duration("1,000 DNN-2 seeds of 500 epochs", lambda: network(model="dnn2", seeds=1000), most=10)
    yield _duration("50 seeds of a user's module, 500 epochs", lambda: network(model=Dnn2(), seeds=50))
    yield _duration("The default model, each position left out", lambda: train(split="leave_one_out"))


def _rate(work, function, events, least=None):
    [(_, first, best)] = in_turn(clock_of(function), rounds=2)
    target = (f"≥ {least:,}", _said(events / best >= least)) if least else ("", "")
    return work, f"{events / best:,.0f} events/s", *target, first


def _duration(work, function, most=None):
    [(_, first, best)] = in_turn(clock_of(function), rounds=1)
    target = (f"≤ {most}", _said(best <= most)) if most else ("", "")
    return work, f"{best:.1f} s", *target, first


def _said(met):
    return "yes" if met else "NO"


def _resident_calls(traces, table):
    """A function that measures events which are on the device already, and their number."""
    windows = windows_for(PulseSettings(), samples=4096, sample_rate_hz=1.25e6, trigger=500)
    filters = cdms.calibration_of(table).filters(tuple("ABCDF"), windows)
    size = batch.events_per_call(*traces.shape[1:])
    resident = runtime.to_devices_split((traces[np.arange(size) % len(traces)], np.zeros(size, bool)))

    def calls():
        return jax.block_until_ready(
            [batch.on_device(*resident, filters, windows, size) for _ in range(_RESIDENT_CALLS)]
        )

    return calls, _RESIDENT_CALLS * size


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
    print(f"{runtime.describe_devices()}, fed by {runtime.cores()} cores; JAX {jax.__version__}; simulated data.\n")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cdms.simulate(folder / "scan.h5", events_per_position=60 if small else 564)
        checks = list(agreement(folder, _REHEARSED if small else list(MODELS)))
        for what, difference, limit in checks:
            print(f"{'ok  ' if difference <= limit else 'FAIL'} {what}: {difference:.2g} (limit {limit:g})")
        rows = timings(folder, 500 if small else 200_000, whole=not small)
        print("\n" + markdown(pd.DataFrame(rows, columns=_COLUMNS)))
    return 0 if all(difference <= limit for _, difference, limit in checks) else 1


if __name__ == "__main__":
    sys.exit(main())
