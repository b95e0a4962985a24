"""The commands that lead to a table: simulate, inspect, extract and select."""

import functools
import re
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from cdms_jax.cli import console, launching, overrides
from cdms_jax.errors import CdmsError, require
from cdms_jax.extraction import measuring
from cdms_jax.extraction.job import Extraction
from cdms_jax.extraction.source import ExtractSettings
from cdms_jax.io.journal import Journal
from cdms_jax.io.tables.read import TableSettings
from cdms_jax.settings import build


def simulate(arguments: Namespace) -> None:
    from cdms_jax.workflows.simulate import simulate

    settings = overrides.compose(arguments.overrides)
    truth = simulate(arguments.output, overwrite=arguments.overwrite, **settings)
    print(f"Wrote {len(truth):,} simulated events to {arguments.output}")


def inspect(arguments: Namespace) -> None:
    from cdms_jax.workflows import inspect

    (path,) = arguments.paths
    settings = build(ExtractSettings, overrides.compose(arguments.overrides))
    asked = arguments.events
    require(asked is None or re.fullmatch(r"\d+(,\d+)*", asked), f"--events takes numbers such as 0,4, not {asked!r}.")
    description = inspect.describe(path, settings)
    console.show(description.table)
    if asked is None and not arguments.output:
        print("Add -o PAGE.html, or --events 0,1,2, to draw events and the noise spectrum.")
        return
    events = [int(number) for number in asked.split(",")] if asked else None
    output = arguments.output or Path(f"{path.name}.html")
    inspect.draw(path, description, events, output, settings, overwrite=arguments.overwrite)
    console.say_device()
    print(f"Wrote {output}")


def extract(arguments: Namespace) -> None:
    from cdms_jax.workflows.extract import extract_to_file

    for_hydra = [override for override in arguments.overrides if overrides.key_of(override).startswith("hydra")]
    settings = build(ExtractSettings, overrides.compose([one for one in arguments.overrides if one not in for_hydra]))
    rows = extract_to_file(
        arguments.paths,
        arguments.output,
        settings,
        labels=arguments.labels,
        calibration=arguments.calibration,
        overwrite=arguments.overwrite,
        launch=functools.partial(_launch, for_hydra) if arguments.multirun or for_hydra else None,
    )
    console.say_device()
    print(f"Wrote {rows:,} rows to {arguments.output}")


def select(arguments: Namespace) -> None:
    from cdms_jax.selection.cuts import cut_flow
    from cdms_jax.selection.settings import SelectSettings
    from cdms_jax.workflows.select import select_to_file

    values = overrides.compose(arguments.overrides)
    reading = table_settings(values)
    selection, report = select_to_file(
        arguments.paths,
        arguments.output,
        build(SelectSettings, values),
        reading,
        labels=arguments.labels,
        overwrite=arguments.overwrite,
    )
    console.show(cut_flow(selection.table))
    print(f"Wrote {arguments.output} and {report}")


def table_settings(values: dict[str, Any]) -> TableSettings:
    """Takes `table.*` out of a command's settings."""
    return build(TableSettings, values.pop("table", None), "table.")


def _launch(for_hydra: list[str], extraction: Extraction, journal: Journal) -> None:
    missing = [
        str(number)
        for number in range(len(extraction.inputs))
        if not measuring.finished(journal, extraction.key(number))
    ]
    if not missing:
        return
    task = functools.partial(_measure, extraction, journal)
    results = launching.multirun(task, [f"input={','.join(missing)}", *for_hydra], journal.folder / "jobs")
    if failures := [result for result in results if result.error]:
        print(failures[0].trace, end="", file=sys.stderr)
        raise CdmsError(
            f"{failures[0].error}\n{len(failures)} of {len(missing)} files failed. "
            "The others are kept for when you run this again."
        )


def _measure(extraction: Extraction, journal: Journal, job: launching.Job) -> None:
    extraction.measure(job.values["input"], journal)
