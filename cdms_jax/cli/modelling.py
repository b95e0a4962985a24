"""The commands train and report."""

from argparse import Namespace
from pathlib import Path

from cdms_jax.cli import console, overrides, sweeping, targets
from cdms_jax.cli.folders import RUNS, output_folder
from cdms_jax.cli.preparing import table_settings
from cdms_jax.errors import require
from cdms_jax.evaluation.settings import TrainSettings
from cdms_jax.io.journal import journal_for
from cdms_jax.report.cells import rmse_table
from cdms_jax.report.statements import headline, what_it_saw
from cdms_jax.workflows import sweep
from cdms_jax.workflows.run import MARKER
from cdms_jax.workflows.scan import open_scan
from cdms_jax.workflows.train import job_of, material_of, train_on


def train(arguments: Namespace) -> int:
    if arguments.multirun:
        return sweeping.sweep_over(arguments)
    require(
        not any(overrides.key_of(one).startswith("hydra") for one in arguments.overrides),
        "Hydra's own settings are for sweeps: add -m. The output folder is set with -o.",
    )
    values = targets.instantiated(overrides.compose(arguments.overrides), Path.cwd())
    reading = table_settings(values)
    keys = {overrides.key_of(one).partition(".")[0] for one in arguments.overrides}
    only_stored_trainer = bool(arguments.settings) and "trainer" not in keys
    settings = TrainSettings.from_mapping(values, trainer_if_any=only_stored_trainer)
    with output_folder(arguments, settings.to_mapping()["model"]["kind"], MARKER) as folder:
        material = material_of(open_scan(arguments.paths or None, reading, arguments.labels), settings)
        with journal_for(arguments.output or RUNS / "train", job_of(material.origin, settings)) as journal:
            run = train_on(material, journal)
            run.save(folder, overwrite=arguments.overwrite)
    console.say_device()
    print(("Simulated data. " if run.metrics["simulated"] else "") + headline(run.metrics))
    console.show(rmse_table(run.metrics), what_it_saw(run.metrics, len(run.predictor.names)))
    print(f"Wrote {folder}; see {folder / 'report.html'}")
    return 0


def report(arguments: Namespace) -> None:
    (parent,) = arguments.paths
    require(
        not (parent / MARKER).exists(),
        f"{parent}: is a single run, with its own report.html. Name the folder that holds several.",
    )
    page = arguments.output or parent / "report.html"
    ranking = sweep.write_comparison(parent, page, arguments.rank_by, overwrite=arguments.overwrite)
    sweeping.show(ranking)
    print(f"Wrote {page}")
