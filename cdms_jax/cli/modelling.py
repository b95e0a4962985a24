"""The commands train and report."""

import functools
import logging
import shutil
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from cdms_jax.cli import console, overrides
from cdms_jax.cli.folders import RUNS, output_folder
from cdms_jax.cli.preparing import table_settings
from cdms_jax.errors import CdmsError, require
from cdms_jax.evaluation.ranking import SCORES, Ranking
from cdms_jax.evaluation.settings import TrainSettings
from cdms_jax.io.journal import journal_for
from cdms_jax.io.output import new_folder
from cdms_jax.models import DEFAULT
from cdms_jax.report.cells import rmse_table
from cdms_jax.workflows import sweep
from cdms_jax.workflows.run import MARKER
from cdms_jax.workflows.train import job_of, open_scan, train_on

_GROUPS: overrides.Groups = {"model": DEFAULT, "split": "held_out", "experiment": None}
_LAUNCH_FOLDER = ".hydra"

_log = logging.getLogger(__name__)


def train(arguments: Namespace) -> int:
    given = (
        overrides.from_file(arguments.settings, arguments.overrides) if arguments.settings else []
    ) + arguments.overrides
    if arguments.multirun:
        return _sweep(arguments, given)
    require(
        not any(overrides.key_of(one).startswith("hydra") for one in given),
        "Hydra's own settings are for sweeps: add -m. The output folder is set with -o.",
    )
    values = overrides.compose(given, _GROUPS)
    reading, settings = table_settings(values), TrainSettings.from_mapping(values)
    with output_folder(arguments, settings.model.kind, MARKER) as folder:
        scan = open_scan(arguments.paths or None, reading)
        with journal_for(arguments.output or RUNS / "train", job_of(scan, settings)) as journal:
            run = train_on(scan, settings, journal)
            run.save(folder, overwrite=arguments.overwrite)
    from cdms_jax.report.run import what_it_saw

    console.say_device()
    console.show(rmse_table(run.metrics), ("Simulated data. " if run.metrics["simulated"] else "") + what_it_saw(run))
    print(f"Wrote {folder}; see {folder / 'report.html'}")
    return 0


def report(arguments: Namespace) -> None:
    (parent,) = arguments.paths
    require(
        not (parent / MARKER).exists(),
        f"{parent}: is a single run, with its own report.html. Name the folder that holds several.",
    )
    ranking, page = (
        sweep.compare(parent, sweep.runs_under(parent), arguments.rank_by),
        arguments.output or parent / "report.html",
    )
    sweep.write_comparison(ranking, parent, page, overwrite=arguments.overwrite)
    _show(ranking)
    print(f"Wrote {page}")


def _sweep(arguments: Namespace, given: list[str]) -> int:
    parent = arguments.output or new_folder(RUNS, "sweep")
    require(
        not (parent / MARKER).exists() and not parent.is_file(),
        f"{parent}: holds another result. Choose another folder for the sweep.",
    )
    existed, fixed = parent.exists() and any(parent.iterdir()), {one.lstrip("+") for one in given}
    task = functools.partial(_job, tuple(path.resolve() for path in arguments.paths), parent.resolve(), fixed)
    try:
        results = overrides.multirun(task, given, _GROUPS, parent / _LAUNCH_FOLDER)
    except CdmsError:
        raise
    except Exception as error:  # the launcher's own, as when the scheduler kills a job
        cause = str(error).strip().partition("\n")[0]
        raise CdmsError(
            f"The launcher failed: {cause}\nFinished runs are kept in {parent}; the same command does the rest."
        ) from error
    failures = [result for result in results if isinstance(result, CdmsError)]
    if len(failures) == len(results):
        if not existed and [entry.name for entry in parent.iterdir()] == [_LAUNCH_FOLDER]:
            shutil.rmtree(parent)
        raise failures[0]
    console.say_device()
    _show(
        sweep.compare(parent.resolve(), [result for result in results if isinstance(result, Path)], arguments.rank_by)
    )
    print(f"The runs are in {parent}. For one page that compares them: cdms report {parent}")
    for failure in failures:
        print(f"cdms: {failure}", file=sys.stderr)
    return 1 if failures else 0


def _job(files: tuple[Path, ...], parent: Path, fixed: set[str], values: dict[str, Any], given: list[str]) -> Path:
    label = " ".join(one for one in given if one not in fixed)
    try:
        folder = sweep.run_job(files, table_settings(values), TrainSettings.from_mapping(values), parent, label)
    except CdmsError as error:
        raise CdmsError(f"{error} (in the job {label})" if label else str(error)) from error
    _log.info("Done: %s", label or folder.name)
    return folder


def _show(ranking: Ranking) -> None:
    simulated = "Simulated data. " if any(metrics["simulated"] for metrics in ranking.metrics) else ""
    console.show(ranking.table, " ".join([f"{simulated}RMSE in mm, ranked by {SCORES[ranking.by]}.", *ranking.notes]))
