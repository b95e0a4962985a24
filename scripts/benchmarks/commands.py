"""Whole commands, with an empty compilation cache and then a full one, and their peak memory."""

import gzip
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

import cdms_jax as cdms
from scripts.benchmarks.kernels import example_traces
from tests import samples

# A child's peak memory counts its parent's, so a small process stands between.
_MEASURE = (
    "import resource, subprocess, sys, time; start = time.perf_counter();"
    "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
)
FORMATS = ("h5", "npy", "npz", "mid", "mid.gz", "root", "hdf5")


def timed(folder, label, *words, output=None, repeats=2):
    """The second run is the warm one."""
    cache, runs = folder / "cache", []
    for _ in range(repeats):
        arguments = [
            Path(sys.executable).with_name("cdms"),
            *words,
            *(["-o", folder / "out" / output] if output else []),
        ]
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache)}
        done = subprocess.run(
            [sys.executable, "-c", _MEASURE, *map(str, arguments)],
            env=environment,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        runs.append([float(value) for value in done.stdout.split()])
        shutil.rmtree(folder / "out", ignore_errors=True)
    shutil.rmtree(cache, ignore_errors=True)
    print(f"{time.strftime('%X')} {label}: {runs}", file=sys.stderr)
    return {
        "command": label,
        "cold (s)": runs[0][0],
        "warm (s)": runs[1][0] if repeats > 1 else "not run",
        "peak memory (MB)": round(max(run[1] for run in runs)),
    }


def write_traces(path, block, repeats, rate=1.25e6, trigger=500):
    """`block`, so many times over, in the format that the suffix names."""
    shape = (len(block) * repeats, *block.shape[1:])
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.attrs.update(sample_rate=rate, pretrigger_samples=trigger)
            traces = file.create_dataset("traces", shape, block.dtype)
            for start in range(0, shape[0], len(block)):
                traces[start : start + len(block)] = block
    elif path.suffix == ".hdf5":
        with h5py.File(path, "w") as file:
            group = file.create_group("adc1")
            group.attrs.update(sample_rate=rate, nb_samples_pretrigger=trigger, nb_events=shape[0])
            for number in range(shape[0]):
                group[f"event_{number + 1}"] = block[number % len(block)].astype(np.int16)
    elif path.suffix == ".root":
        import uproot

        with uproot.recreate(path, compression=None) as file:
            tree = file.mktree("events", {"traces": np.dtype((block.dtype, block.shape[1:]))})
            for _ in range(repeats):
                tree.extend({"traces": block})
    elif path.suffix in (".mid", ".gz"):
        content = samples.revd_file(block)
        content = gzip.compress(content, 1) if path.suffix == ".gz" else content
        with path.open("wb") as file:
            file.writelines([content] * repeats)
    elif path.suffix == ".npy":
        np.save(path, np.tile(block, (repeats, 1, 1)))
    else:
        np.savez(path, traces=np.tile(block, (repeats, 1, 1)))
    os.sync()


def extractions(folder):
    block = example_traces(folder, 1000)
    cases = [
        (f".{suffix}".replace(".hdf5", "pytesdaq"), suffix, block, count, {})
        for suffix in FORMATS
        for count in (100, 100_000)
    ]
    cases += [(".h5", "h5", block, count, {}) for count in (10_000, 250_000)]
    twelve = example_traces(folder, 500, "twelve", detector="hv12", events_per_position=10)
    cases.append((".h5 of 12 channels", "h5", twelve, 20_000, {}))
    for length, rate, trigger, count in ((32768, 625e3, 16384, 5000), (6250, 1.25e6, 3125, 20_000)):
        layout = {"sample_rate_hz": rate, "pretrigger_samples": trigger}
        long = example_traces(folder, 100, f"long{length}", detector=layout, samples=length, events_per_position=8)
        cases.append((f".h5 of {length:,} samples", "h5", long, count, {"rate": rate, "trigger": trigger}))
    for name, suffix, some, count, layout in cases:
        path = folder / f"traces.{suffix}"
        write_traces(path, some[:count], max(1, count // len(some)), **layout)
        size = f" ({path.stat().st_size / 1e9:.1f} GB)" if count > 100 else ""
        yield timed(folder, f"`extract` {name}, {count:,} events{size}", "extract", path, output="out.parquet")
        path.unlink()


def write_rows(path, scan, rows):
    """The published events, drawn at random and jittered so that nothing repeats."""
    random, times = np.random.default_rng(0), list(scan.filter(regex=r"^P.[rf]\d"))

    def pieces():
        for start in range(0, rows, 100_000):
            piece = scan.sample(min(rows - start, 100_000), replace=True, random_state=random)
            piece[times] = piece[times].to_numpy() * random.normal(1, 0.005, (len(piece), 1))
            yield piece

    cdms.write_table(pieces(), path, overwrite=True)
    os.sync()


def models(folder):
    scan, path = cdms.published_scan(), folder / "rows.parquet"
    yield timed(folder, "`train model=ols seeds=50`", "train", "model=ols", "seeds=50", output="run")
    yield timed(folder, "`train` (default model)", "train", output="run")
    yield timed(folder, "`train split=leave_one_out`", "train", "split=leave_one_out", output="run")
    for rows in (500, 100_000, 1_000_000):
        write_rows(path, scan, rows)
        yield timed(
            folder, f"`train model=ols seeds=50`, {rows:,} rows", "train", path, "model=ols", "seeds=50", output="run"
        )
    yield timed(folder, "`train` (default model), 1,000,000 rows", "train", path, output="run")
    runs = {
        "ols": cdms.train(scan, model="ols", seeds=50).save(folder / "ols"),
        "default model": cdms.train(scan).save(folder / "blend"),
    }
    for rows in (1, 500_000, 5_000_000):
        write_rows(path, scan, rows)
        for name, run in runs.items():
            yield timed(
                folder,
                f"`predict` ({name}), {rows:,} row{'s' * (rows > 1)}",
                "predict",
                run,
                path,
                output="out.parquet",
            )
    path.unlink()
    sweep = (
        "features=reduced",
        "model=dnn2",
        "trainer.epochs=50",
        "trainer.learning_rate=1e-3,3e-3,1e-2",
        "model.dropout=0,0.1,0.3,0.5",
        "model.l2=0,1e-3",
    )
    yield timed(folder, "`train -m`, 24 jobs of DNN-2, 50 epochs", "train", "-m", *sweep, output="sweep")


def studies(folder):
    yield timed(folder, "`--help`", "--help")
    yield timed(folder, "`demo`", "demo", output="demo")
    yield timed(folder, "`reproduce`", "reproduce", output="study", repeats=1)


def targets(table, in_memory_rate):
    """Each whole-command target, with what was measured."""

    def find(text, column="warm (s)"):
        return table.loc[table["command"].str.startswith(text), column].iloc[0]

    ols, large = "`train model=ols seeds=50`", "`extract` .h5, 250,000"
    rows = [
        ("`--help` (s)", find("`--help`"), "≤", 0.3),
        ("`predict` of one event (s)", find("`predict` (default model), 1 row"), "≤", 2),
        (f"{ols} (s)", find(ols), "≤", 5),
        ("`train split=leave_one_out` (s)", find("`train split=leave_one_out`", "cold (s)"), "≤", 120),
        ("`demo` (s)", find("`demo`", "cold (s)"), "≤", 60),
        ("`reproduce` (s)", find("`reproduce`", "cold (s)"), "≤", 600),
        ("`reproduce` (MB)", find("`reproduce`", "peak memory (MB)"), "≤", 3000),
        ("`extract` of 10 GB, share of the in-memory rate (%)", 100 * 250_000 / find(large) / in_memory_rate, "≥", 80),
        ("`extract` of 10 GB (MB)", find(large, "peak memory (MB)"), "≤", 1500),
        (
            "`extract`, time for ten times the input",
            find("`extract` .h5, 100,000") / find("`extract` .h5, 10,000"),
            "≤",
            11,
        ),
        ("`train`, likewise", find(f"{ols}, 1,000,000") / find(f"{ols}, 100,000"), "≤", 11),
        (
            "`predict`, likewise",
            find("`predict` (default model), 5,000,000") / find("`predict` (default model), 500,000"),
            "≤",
            11,
        ),
    ]
    return pd.DataFrame(
        [
            (
                name,
                float(value),
                f"{sign} {limit}",
                "yes" if (value <= limit if sign == "≤" else value >= limit) else "NO",
            )
            for name, value, sign, limit in rows
        ],
        columns=["target", "measured", "limit", "met"],
    )


def run(folder):
    return pd.DataFrame([*extractions(folder), *models(folder), *studies(folder)])
