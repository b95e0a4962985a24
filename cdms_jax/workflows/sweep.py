"""A sweep's jobs, each in its own run folder, and their comparison."""

import functools
import re
from collections.abc import Iterable
from pathlib import Path

from cdms_jax.errors import blame, require
from cdms_jax.evaluation.ranking import Ranking, rank
from cdms_jax.evaluation.settings import TrainSettings
from cdms_jax.io.journal import digest, journal_for
from cdms_jax.io.output import staged
from cdms_jax.io.tables.read import TableSettings
from cdms_jax.workflows.run import MARKER, read_summary
from cdms_jax.workflows.train import Scan, job_of, open_scan, train_on


@functools.lru_cache(maxsize=1)
def scan_of(files: tuple[Path, ...], reading: TableSettings) -> Scan:
    """Read once for all the jobs that one process runs."""
    return open_scan(files or None, reading)


def run_job(files: tuple[Path, ...], reading: TableSettings, settings: TrainSettings, parent: Path, label: str) -> Path:
    """Train into a folder named for the label, the settings and the data, unless it is there already."""
    scan = scan_of(files, reading)
    job = job_of(scan, settings)
    readable = re.sub(r"[^\w.+-]+", "_", label).strip("_.")[:120]
    folder = parent / f"{readable or 'run'}-{digest(job)[:8]}"
    if not (folder / MARKER).exists():
        with journal_for(folder, job) as journal:
            train_on(scan, settings, journal).save(folder)
    return folder


def runs_under(parent: Path) -> list[Path]:
    require(parent.is_dir(), f"{parent}: no such folder.")
    found = [
        path.parent
        for path in sorted(parent.rglob(MARKER))
        if not any(part.startswith(".") for part in path.relative_to(parent).parts)
    ]
    require(found, f"{parent}: holds no runs. Make some with `cdms train -m ... -o {parent}`.")
    return found


def compare(parent: Path, folders: Iterable[Path], by: str) -> Ranking:
    with blame(parent, KeyError, TypeError):
        return rank({str(folder.relative_to(parent)): read_summary(folder) for folder in folders}, by)


def write_comparison(ranking: Ranking, parent: Path, page: Path, *, overwrite: bool) -> None:
    from cdms_jax.report.sweep import sweep_page

    with staged(page, overwrite=overwrite) as draft:
        sweep_page(ranking, f"Runs under {parent}").write(draft)
