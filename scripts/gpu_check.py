"""Check this machine's GPU against its CPU, and time it. Needs neither Hydra nor any data: python scripts/gpu_check.py

With --rehearse it runs small, on whatever device JAX has, and its timings mean nothing.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import h5py
import jax
import numpy as np

import cdms_jax as cdms
from cdms_jax import runtime
from cdms_jax.models import takes_trainer
from cdms_jax.pulses import batch
from cdms_jax.pulses.settings import PulseSettings, windows_for

# Tolerances in mm. Training a network amplifies rounding, so that one is short and loose.
MODELS = {"ols": 1e-4, "lasso": 1e-4, "pruned": 1e-4, "blend": 1e-3, "dnn2": 2e-2}
QUICK = {"features": "reduced", "seeds": 3, "split": {"inner_folds": 2}}


def work(folder, name):
    """What both devices do. All fits use the table of the first, so that each step is compared by itself."""
    cdms.write_table(cdms.extract(folder / "scan.h5"), folder / f"{name}.parquet")
    for model in MODELS:
        trainer = {"epochs": 3} if takes_trainer(model) else {}
        run = cdms.train(folder / "here.parquet", model=model, trainer=trainer, **QUICK)
        run.save(folder / f"{name}_{model}")
        if name == "cpu":
            crossed = cdms.load(folder / f"here_{model}").predict(folder / "here.parquet")
            cdms.write_table(crossed, folder / f"crossed_{model}.parquet")


def agreement(folder):
    work(folder, "here")
    subprocess.run(
        [sys.executable, __file__, "--on-cpu", str(folder)], env=os.environ | {"JAX_PLATFORMS": "cpu"}, check=True
    )
    here, cpu = (cdms.read_table(folder / f"{name}.parquet") for name in ("here", "cpu"))
    times = here.filter(regex=r"^P.[rf]\d\d$").columns
    yield "flags that differ", (here["flags"] != cpu["flags"]).sum(), 0
    yield "crossing times (µs)", 1e6 * (here[times] - cpu[times]).abs().max(axis=None), 0.02
    yield ("amplitudes (share)", (here.filter(regex="amp$") / cpu.filter(regex="amp$") - 1).abs().max(axis=None), 1e-3)
    for model, tolerance in MODELS.items():
        ours, theirs = (cdms.load(folder / f"{name}_{model}") for name in ("here", "cpu"))
        for what, one, other, limit in (
            ("fitted on each", ours.predictions, theirs.predictions, tolerance),
            (
                "saved here, loaded on the CPU",
                ours.predictions,
                cdms.read_table(folder / f"crossed_{model}.parquet"),
                1e-4,
            ),
            ("saved on the CPU, loaded here", theirs.predictions, theirs.predict(here), 1e-4),
        ):
            yield f"{model}, {what} (mm)", (one["y_pred"] - other["y_pred"]).abs().max(), limit


def seconds(function):
    function()
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def timings(folder, events, seeds, epochs):
    with h5py.File(folder / "scan.h5") as file:
        distinct = file["traces"][:]
    table, traces = cdms.read_table(folder / "here.parquet"), distinct[np.arange(events) % len(distinct)]
    windows = windows_for(PulseSettings(), samples=4096, sample_rate_hz=1.25e6, trigger=500)
    filters = cdms.calibration_of(table).filters(tuple("ABCDF"), windows)
    resident = jax.device_put(runtime.padded(distinct[:1], batch.events_per_call(5, 4096)))
    at_trigger = jax.device_put(np.zeros(len(resident), bool))
    elapsed = seconds(
        lambda: jax.block_until_ready([batch.on_device(resident, at_trigger, filters, windows) for _ in range(10)])
    )
    print(f"Full extraction, resident data: {10 * len(resident) / elapsed:,.0f} events/s (target 1,000,000)")
    print(
        "Full extraction, from host memory: "
        f"{events / seconds(lambda: cdms.extract(traces)):,.0f} events/s (target 200,000)"
    )
    options = QUICK | {"seeds": seeds, "trainer": {"epochs": epochs}, "split": {"inner_folds": 0}}
    print(
        f"{seeds} DNN-2 seeds of {epochs} epochs: "
        f"{seconds(lambda: cdms.train(table, model='dnn2', **options)):.1f} s (target 10 for 1000 of 500)"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--on-cpu", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.on_cpu:
        return work(arguments.on_cpu, "cpu")
    if runtime.on_cpu() and not arguments.rehearse:
        return "JAX sees no GPU. Install its CUDA build with: pip install '.[cuda]'"
    print(f"Device: {runtime.describe_devices()}; JAX {jax.__version__}; simulated data")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cdms.simulate(folder / "scan.h5", events_per_position=30 if arguments.rehearse else 564)
        checks = list(agreement(folder))
        for what, difference, limit in checks:
            print(f"{'ok  ' if difference <= limit else 'FAIL'} {what}: {difference:.2g} (limit {limit:g})")
        timings(folder, *((500, 3, 3) if arguments.rehearse else (400_000, 1000, 500)))
    return 0 if all(difference <= limit for _, difference, limit in checks) else 1


if __name__ == "__main__":
    sys.exit(main())
