"""Run every benchmark and write the tables of docs/benchmarks.md: python -m scripts.benchmarks"""

import argparse
import importlib.metadata
import platform
import re
import tempfile
from pathlib import Path

from cdms_jax import runtime
from scripts.benchmarks import commands, kernels

PACKAGES = ("jax", "flax", "numpy", "scipy", "dspeed", "qetpy", "torch", "scikit-learn", "statsmodels")


def markdown(table):
    rows = [
        [
            f"{value:.1f}"
            if isinstance(value, float) and value >= 1
            else f"{value:.2f}"
            if isinstance(value, float)
            else str(value)
            for value in row
        ]
        for row in table.itertuples(index=False)
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in [list(table), ["---"] * table.shape[1], *rows])


def machine():
    info = Path("/proc/cpuinfo")
    found = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in PACKAGES)
    return (
        f"{runtime.describe_devices()}, {found[1] if found else platform.processor()}. "
        f"Python {platform.python_version()}, {versions}."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernels-only", action="store_true", help="skip the whole commands, which need 12 GB of disk")
    parser.add_argument("-o", "--output", type=Path, help="a Markdown file; without it the tables are only printed")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work, limits = kernels.run(Path(folder))
        rates, met = work.pop("rate"), (work["ratio"] >= work["must reach"]).all()
        parts = [
            "# Benchmark results",
            "Written by `python -m scripts.benchmarks -o docs/benchmarks.md`. "
            "[Performance](performance.md) has the method.",
            machine(),
            "## Beside the peers",
            markdown(work),
            limits,
        ]
        if not arguments.kernels_only:
            whole = commands.run(Path(folder))
            checks = commands.targets(whole, in_memory_rate=rates[1])
            parts += ["## Whole commands", markdown(whole), "## Targets for whole commands", markdown(checks)]
            met &= (checks["met"] == "yes").all()
    print("\n\n".join(parts))
    if arguments.output:
        arguments.output.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
    return 0 if met else 1


if __name__ == "__main__":
    raise SystemExit(main())
