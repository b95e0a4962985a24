"""The commands that run a whole study: demo and reproduce."""

from argparse import Namespace

from cdms_jax.cli import console, overrides
from cdms_jax.cli.folders import RUNS, output_folder
from cdms_jax.cli.preparing import table_settings
from cdms_jax.io.journal import journal_for
from cdms_jax.settings import build, plain


def demo(arguments: Namespace) -> None:
    from cdms_jax.workflows import demo

    with output_folder(arguments, "demo", demo.MARKER) as folder:
        errors = demo.demo(folder, overwrite=arguments.overwrite)
    console.say_device()
    console.show(errors, "A simulated physics run, placed by a model of a simulated scan:")
    print(f"Wrote {folder}; see {folder / 'report.html'}")


def reproduce(arguments: Namespace) -> None:
    from cdms_jax.paper.settings import StudySettings
    from cdms_jax.workflows.reproduce import MARKER, study_of
    from cdms_jax.workflows.scan import open_scan

    values = overrides.compose(arguments.overrides)
    reading = table_settings(values)
    settings = build(StudySettings, values)
    with output_folder(arguments, "reproduce", MARKER) as folder:
        scan = open_scan(arguments.paths or None, reading)
        with journal_for(
            arguments.output or RUNS / "reproduce", [plain(settings), vars(reading), dict(scan.origin.checksums)]
        ) as journal:
            study = study_of(scan, settings, journal)
            study.save(folder, overwrite=arguments.overwrite)
    console.say_device()
    print("\n".join(study.findings + study.skipped))
    print(f"Wrote {folder}; see {folder / 'report.html'}")
