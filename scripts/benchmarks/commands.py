"""Whole commands, with an empty compilation cache and then a full one, and their peak memory."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import cdms_jax as cdms
from scripts.benchmarks.inputs import example_traces, write_rows, write_traces

# A child's peak memory counts its parent's, so a small process stands between.
_MEASURE = (
    "import resource, subprocess, sys, time; start = time.perf_counter();"
    "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
)
_EVENTS = {
    "h5": (100, 10_000, 100_000),
    "mid": (100, 100_000),
    "mid.lz4": (100_000,),
    "mid.gz": (100_000,),
    "mid.bz2": (5000,),
    **dict.fromkeys(("npy", "npz", "zstd.h5", "pytesdaq.hdf5", "root", "rntuple.root"), (20_000,)),
}
_WARM_RUNS = 3  # of the short commands with a target for their time
_FACE = {"detector": "hv12", "seed": 12}


def timed(folder, label, *words, output=None, cold=True, warm=1):
    """With `cold`, a first run starts from an empty cache. Otherwise the case before has left all that it needs.

    Of the `warm` runs, the median time and the largest memory count.
    """
    cache = folder / "cache"
    if cold:
        shutil.rmtree(cache, ignore_errors=True)
    runs = [_run(folder, words, output) for _ in range(cold + warm)]
    seconds, megabytes = zip(*runs[-warm:], strict=True)
    print(f"{time.strftime('%X')} {label}: {runs}", file=sys.stderr)
    return {
        "command": label,
        "cold (s)": runs[0][0] if cold else "",
        "warm (s)": statistics.median(seconds),
        "warm peak memory (MB)": round(max(megabytes)),
    }


def _run(folder, words, output):
    """Seconds and megabytes."""
    command = [Path(sys.executable).with_name("cdms"), *words, *(["-o", folder / "out" / output] if output else [])]
    paths = {"JAX_COMPILATION_CACHE_DIR": str(folder / "cache"), "PYTHONPATH": str(Path(__file__).parents[2])}
    arguments = [sys.executable, "-c", _MEASURE, *map(str, command)]
    done = subprocess.run(arguments, env=os.environ | paths, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    shutil.rmtree(folder / "out", ignore_errors=True)
    return [float(value) for value in done.stdout.split()]


def extracting(folder):
    def case(name, suffix, block, count, *, cold, output="out.parquet", **layout):
        path = folder / f"traces.{suffix}"
        write_traces(path, block[:count], max(1, count // len(block)), **layout)
        label = f"`extract` {name}, {count:,} events"
        warm = _WARM_RUNS if count == 100_000 else 1
        row = timed(folder, label, "extract", path, output=output, cold=cold, warm=warm)
        path.unlink()
        return row

    block = example_traces(folder, 1000)
    for suffix, counts in _EVENTS.items():
        yield from (case(f".{suffix}", suffix, block, count, cold=count == 100) for count in counts)
    yield case(".h5 to ROOT", "h5", block, 20_000, cold=False, output="out.root")
    twelve = example_traces(folder, 500, "twelve", detector="hv12", events_per_position=40)
    yield case(".h5 of 12 channels", "h5", twelve, 10_000, cold=True)
    layout = {"sample_rate_hz": 625e3, "pretrigger_samples": 16384}
    long = example_traces(folder, 100, "long", detector=layout, samples=32768, events_per_position=8)
    yield case(".h5 of 32,768 samples", "h5", long, 2000, cold=True, rate=625e3, trigger=16384)


def training(folder):
    scan = cdms.published_scan()
    path = folder / "rows.parquet"
    each = "split=leave_one_out"
    yield timed(folder, "`train`", "train", output="run")
    yield timed(folder, f"`train {each}`", "train", each, output="run", warm=_WARM_RUNS)
    write_rows(path, scan, 20_000, positions=100)
    yield timed(folder, f"`train {each}`, 100 positions, 20,000 rows", "train", path, each, output="run")
    write_rows(path, scan, 200_000, positions=200)
    yield timed(
        folder, f"`train model=ols {each}`, 200 positions, 200,000 rows", "train", path, "model=ols", each, output="run"
    )
    for rows in (100_000, 1_000_000):
        write_rows(path, scan, rows)
        label = f"`train model=ols seeds=50`, {rows:,} rows"
        yield timed(folder, label, "train", path, "model=ols", "seeds=50", output="run", warm=_WARM_RUNS)
    short = ("seeds=10", "trainer.epochs=100")
    yield timed(folder, "`train model=dnn2`, 10 seeds of 100 epochs", "train", "model=dnn2", *short, output="run")
    own = ("model._target_=scripts.benchmarks.own_model.Dnn2", "features=reduced", *short)
    yield timed(folder, "`train` of a user's own module, 10 seeds of 100 epochs", "train", *own, output="run")


def predicting(folder):
    scan = cdms.published_scan()
    run = cdms.train(scan).save(folder / "blend")
    path = folder / "rows.parquet"
    for rows in (1, 200_000, 2_000_000):
        write_rows(path, scan, rows)
        label = f"`predict`, {rows:,} row{'s' * (rows > 1)}"
        warm = _WARM_RUNS if rows == 1 else 1
        yield timed(folder, label, "predict", run, path, output="out.parquet", cold=rows < 2_000_000, warm=warm)
    for rows in (20_000, 200_000):
        write_rows(path, scan, rows)
        yield timed(folder, f"`select`, {rows:,} rows", "select", path, output="out.parquet", cold=False)


def physics(folder):
    cdms.simulate(folder / "face.h5", **_FACE, grid_mm=12, events_per_position=40)
    cdms.write_table(cdms.select(cdms.extract(folder / "face.h5")), folder / "face.parquet")
    yield timed(
        folder, "`train` on waveforms of 12 channels, 45 positions", "train", folder / "face.parquet", output="run"
    )
    run = cdms.train(folder / "face.parquet").save(folder / "face")
    block = example_traces(folder, 1000, "uniform", **_FACE, uniform="face", events=1000, spectrum="falling")
    path = folder / "physics.h5"
    write_traces(path, block[:1], 1)
    yield timed(folder, "`predict` of one raw event of 12 channels", "predict", run, path, output="out.parquet")
    for repeats in (3, 30):
        write_traces(path, block, repeats)
        label = f"`physics`, {repeats * len(block):,} events of 12 channels"
        yield timed(folder, label, "physics", run, path, output="physics", cold=repeats == 3)
    path.unlink()


def studies(folder):
    yield timed(folder, "`--help`", "--help")
    yield timed(folder, "`demo`", "demo", output="demo", warm=_WARM_RUNS)
    analyses = "analyses=[data,analytic,linear,importance,networks,default,clocks]"
    yield timed(folder, "`reproduce`, without symbolic regression", "reproduce", analyses, output="study")


GROUPS = (extracting, training, predicting, physics, studies)
