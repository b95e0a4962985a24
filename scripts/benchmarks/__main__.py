"""Run every benchmark and write the tables of docs/benchmarks.md: python -m scripts.benchmarks"""

import argparse
import importlib.metadata
import platform
import re
import tempfile
from pathlib import Path

import pandas as pd

from cdms_jax import runtime
from scripts.benchmarks import commands, kernels, traffic
from scripts.benchmarks.markdown import markdown
from scripts.benchmarks.targets import targets

PACKAGES = ("jax", "flax", "numpy", "scipy", "dspeed", "qetpy", "torch", "scikit-learn", "statsmodels")
GROUPS = [group.__name__ for module in (kernels, commands, traffic) for group in module.GROUPS]


def machine():
    info = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", info)
    vectors = " with AVX-512" if "avx512f" in info else " with AVX2" if "avx2" in info else ""
    versions = ", ".join(f"{package} {importlib.metadata.version(package)}" for package in PACKAGES)
    return (
        f"{runtime.describe_devices()}, {name[1] if name else platform.processor()}{vectors}. "
        f"Python {platform.python_version()}, {versions}."
    )


def sections(folder, chosen):
    """Headings, sentences and tables."""

    def rows_of(module):
        return [row for group in module.GROUPS if group.__name__ in chosen for row in group(folder)]

    if work := rows_of(kernels):
        yield from ("## Beside the peers", pd.DataFrame(row.shown() for row in work))
    if "extraction" in chosen:
        yield kernels.precision_of_the_peer(folder)
    if whole := rows_of(commands):
        yield from (
            "## Whole commands",
            pd.DataFrame(whole),
            "## Targets for whole commands",
            targets(pd.DataFrame(whole)),
        )
    if counts := rows_of(traffic):
        yield from ("## The accelerator's path, counted on the CPU", pd.DataFrame(counts))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"some of {', '.join(GROUPS)}; by default all")
    parser.add_argument("-o", "--output", type=Path, help="a Markdown file; without it the tables are only printed")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"there is no group {', '.join(unknown)}")
    parts = [
        "# Benchmark results",
        "Written by one run of `python -m scripts.benchmarks -o docs/benchmarks.md`. "
        "[Performance](performance.md) has the method.",
        machine(),
    ]
    met = True
    with tempfile.TemporaryDirectory() as folder:
        for part in sections(Path(folder), arguments.groups or GROUPS):
            parts.append(part if isinstance(part, str) else markdown(part))
            met &= isinstance(part, str) or "NO" not in set(part.get("met", []))
            print(parts[-1], end="\n\n", flush=True)
    if arguments.output:
        arguments.output.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
    return 0 if met else 1


if __name__ == "__main__":
    raise SystemExit(main())
