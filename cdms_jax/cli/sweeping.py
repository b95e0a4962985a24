"""`train -m`."""

import functools
import logging
import shutil
import sys
from argparse import Namespace
from pathlib import Path
from typing import NamedTuple

from cdms_jax.cli import console, launching, targets
from cdms_jax.cli.folders import RUNS
from cdms_jax.cli.launching import Job, Result
from cdms_jax.cli.overrides import key_of
from cdms_jax.cli.preparing import table_settings
from cdms_jax.errors import CdmsError, require
from cdms_jax.evaluation.ranking import Ranking, score_of
from cdms_jax.evaluation.settings import TrainSettings
from cdms_jax.io.output import new_folder
from cdms_jax.models import takes_trainer
from cdms_jax.models.networks.settings import Trainer
from cdms_jax.report.cells import ranking_table
from cdms_jax.report.statements import on_ranking
from cdms_jax.settings import plain
from cdms_jax.workflows import sweep
from cdms_jax.workflows.run import MARKER, read_summary

_LAUNCH_FOLDER = ".hydra"
_CHOOSE_THE_MODEL = {"model", "model.kind", "model._target_", "experiment"}

_log = logging.getLogger(__name__)


class _Sweep(NamedTuple):
    """What the jobs share. The paths are absolute, as a job may run elsewhere."""

    files: tuple[Path, ...]
    labels: Path | None
    parent: Path
    working_folder: Path
    rank_by: str
    overwrite: bool


class _Finished(NamedTuple):
    number: int
    label: str
    folder: str
    ignored_trainer: bool


def sweep_over(arguments: Namespace) -> int:
    parent = arguments.output or new_folder(RUNS, "sweep")
    require(
        not (parent / MARKER).exists() and not parent.is_file(),
        f"{parent}: holds another result. Choose another folder for the sweep.",
    )
    files = tuple(path.resolve() for path in arguments.paths)
    labels = arguments.labels and arguments.labels.resolve()
    shared = _Sweep(files, labels, parent.resolve(), Path.cwd(), arguments.rank_by, arguments.overwrite)
    was_empty = not parent.exists() or not any(parent.iterdir())
    try:
        results = launching.multirun(functools.partial(_job, shared), arguments.overrides, parent / _LAUNCH_FOLDER)
        failures = [result for result in results if result.error]
        for trace in dict.fromkeys(failure.trace for failure in failures):
            print(trace, end="", file=sys.stderr)
        if len(failures) == len(results):
            raise CdmsError(failures[0].error if failures else "The sweep has no jobs.")
    except Exception:  # not after Ctrl-C, as queued jobs still need the folder
        if was_empty and [entry.name for entry in parent.glob("*")] == [_LAUNCH_FOLDER]:
            shutil.rmtree(parent)
        raise
    finished = {job.folder: job for job in (_Finished(*result.details) for result in results if not result.error)}
    if arguments.overwrite and not failures:
        sweep.remove_other_jobs(shared.parent, set(finished), files)
    console.say_device()
    ranking = sweep.ranking_of(shared.parent, [shared.parent / name for name in finished], arguments.rank_by)
    show(ranking)
    best = finished[ranking.baseline]
    print(f"Best trial: number {best.number} ({best.label or 'no setting varied'}), in {parent / best.folder}")
    print(f"For one page that compares the runs: cdms report {parent}")
    errors = [failure.error for failure in failures]
    if all(job.ignored_trainer for job in finished.values()):
        errors.append("The trainer's settings had no effect, as no model of this sweep is a network.")
    for error in errors:
        print(f"cdms: {error}", file=sys.stderr)
    return 1 if errors else 0


def show(ranking: Ranking) -> None:
    title = " ".join([("Simulated data. " if ranking.simulated else "") + on_ranking(ranking), *ranking.notes])
    others = tuple(part for part in ("inner", "held_out") if part != ranking.by)
    console.show(ranking_table(ranking, ranking.by, others), title)
    if conclusion := ranking.conclusion():
        print(conclusion)


def _job(shared: _Sweep, job: Job) -> Result:
    values = targets.instantiated(job.values, shared.working_folder)
    reading = table_settings(values)
    label = " ".join(job.swept)
    is_mixed = bool(_CHOOSE_THE_MODEL & set(map(key_of, job.swept)))
    settings = TrainSettings.from_mapping(values, trainer_if_any=is_mixed)
    is_default = values.get("trainer", {}).items() <= plain(Trainer()).items()
    ignored_trainer = not is_default and not takes_trainer(settings.model)
    folder = sweep.run_job(
        shared.files, reading, settings, shared.parent, label, overwrite=shared.overwrite, labels=shared.labels
    )
    _log.info("Done: %s", label or folder.name)
    score = score_of(read_summary(folder).metrics, shared.rank_by)
    return Result(score, _Finished(job.number, label, folder.name, ignored_trainer))
