"""A sweep's jobs, each in its own run folder, and their comparison."""

import functools
import logging
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from cdms_jax.errors import CdmsError, blame, require
from cdms_jax.evaluation.ranking import Ranking, rank
from cdms_jax.evaluation.settings import TrainSettings
from cdms_jax.io.journal import digest, journal_for
from cdms_jax.io.output import check_free, remove_result, staged
from cdms_jax.io.tables.read import TableSettings
from cdms_jax.workflows.run import MARKER, read_summary
from cdms_jax.workflows.scan import Scan, open_scan
from cdms_jax.workflows.train import job_of, material_of, train_on

_DIGEST_LENGTH = 8
_LONGEST_LABEL = 120
_JOB = "sweep_job"  # in a run's provenance: the name that a sweep gave its folder

_log = logging.getLogger(__name__)


@functools.lru_cache(maxsize=1)
def scan_of(files: tuple[Path, ...], reading: TableSettings, labels: Path | None, stamps: tuple[int, ...]) -> Scan:
    """Read once for all the jobs that one process runs, unless the files' time `stamps` change."""
    return open_scan(files or None, reading, labels)


def run_job(
    files: tuple[Path, ...],
    reading: TableSettings,
    settings: TrainSettings,
    parent: Path,
    label: str,
    overwrite: bool,
    labels: Path | None = None,
) -> Path:
    """Train into a folder named for the label, the settings and the data, unless it is there already."""
    stamps = tuple(path.stat().st_mtime_ns for path in (*files, labels) if path and path.exists())
    scan = scan_of(files, reading, labels, stamps)
    job = job_of(scan.origin, settings)
    readable = re.sub(r"[^\w.+-]+", "_", label).strip("_.")[:_LONGEST_LABEL]
    folder = parent / f"{readable or 'run'}-{digest(job)[:_DIGEST_LENGTH]}"
    if overwrite or not (folder / MARKER).exists():
        check_free(folder, overwrite=True, inputs=files, marker=MARKER)
        with journal_for(folder, job) as journal:
            # A sweeper may propose the same values twice at once, and both give the same run.
            run = train_on(material_of(scan, settings), journal)
            run.provenance[_JOB] = folder.name
            run.save(folder, overwrite=True)
    else:
        _log.info("Kept from an earlier sweep: %s", folder.name)
    return folder


def remove_other_jobs(parent: Path, kept: Collection[str], inputs: Iterable[Path]) -> None:
    """Remove the runs that earlier sweeps left in `parent`, but for any that holds an input."""
    in_use = {folder for path in inputs for folder in path.parents}
    for folder in sorted(marker.parent for marker in parent.glob(f"*/{MARKER}")):
        if folder.name not in kept and folder not in in_use and _is_a_sweeps(folder):
            remove_result(folder, MARKER)
            _log.info("Removed %s, a run of an earlier sweep.", folder.name)


def _is_a_sweeps(folder: Path) -> bool:
    """One that the user has renamed, linked or trained singly is theirs."""
    try:
        return not folder.is_symlink() and read_summary(folder).provenance.get(_JOB) == folder.name
    except CdmsError:
        return False


def runs_under(parent: Path) -> list[Path]:
    require(parent.is_dir(), f"{parent}: no such folder.")
    found = [
        path.parent
        for path in sorted(parent.rglob(MARKER))
        if not any(part.startswith(".") for part in path.relative_to(parent).parts)
    ]
    require(found, f"{parent}: holds no runs. Make some with `cdms train -m ... -o {parent}`.")
    return found


def ranking_of(parent: Path, folders: Iterable[Path], by: str) -> Ranking:
    with blame(parent, KeyError, TypeError):
        return rank({str(folder.relative_to(parent)): read_summary(folder) for folder in folders}, by)


def write_comparison(parent: Path, page: Path, by: str, *, overwrite: bool) -> Ranking:
    folders = runs_under(parent)
    check_free(page, overwrite=overwrite, inputs=folders)
    ranking = ranking_of(parent, folders, by)
    write_page(ranking, f"Runs under {parent}", page, overwrite=overwrite)
    return ranking


def write_page(ranking: Ranking, title: str, page: Path, *, overwrite: bool) -> None:
    from cdms_jax.report.sweep import sweep_page

    require(page.suffix.lower() in (".html", ".htm"), f"{page}: must end in .html.")
    with staged(page, overwrite=overwrite) as draft:
        sweep_page(ranking, title).write(draft)
