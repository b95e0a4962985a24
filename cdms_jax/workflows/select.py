"""`select`: align the clocks, correct the gain, and mark the events that are not clean source events."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from cdms_jax.errors import blame, listed
from cdms_jax.io.labels import LabelsInput
from cdms_jax.io.output import check_free, staged
from cdms_jax.io.tables.read import TableSettings, tidy_frame
from cdms_jax.io.tables.write import check_table_output
from cdms_jax.selection.selecting import Selection, select_events
from cdms_jax.selection.settings import SelectSettings
from cdms_jax.settings import build, preset
from cdms_jax.table.files import read_files, write_table
from cdms_jax.table.labelling import labelled
from cdms_jax.table.record import Record


def select(
    table: pd.DataFrame, settings: SelectSettings | None = None, *, labels: LabelsInput | None = None, **chosen: Any
) -> pd.DataFrame:
    """A copy of the table with aligned times, corrected amplitudes, and the columns `cuts` and `energy`.

    The columns `P?shift` and `P?gain` hold any corrections.
    No row is dropped: `train` leaves out those with a mark. `labels` gives positions by file or series.
    The settings are those of `cdms select`.
    """
    with blame("The table"):
        table = labelled(tidy_frame(table), labels)
    return selection_of(table, build(SelectSettings, preset("settings", settings) | chosen), "The table").table


def selection_of(table: pd.DataFrame, settings: SelectSettings, name: str) -> Selection:
    with blame(name):
        selection = select_events(tidy_frame(table), settings)
        record = replace(Record.of(table), selection=selection.stored.to_stored())
    return selection._replace(table=record.attach(selection.table))


def select_to_file(
    files: Sequence[Path],
    output: Path,
    settings: SelectSettings,
    reading: TableSettings,
    *,
    labels: Path | None = None,
    overwrite: bool = False,
) -> tuple[Selection, Path]:
    """Write the table, and beside it a page with the clock slips, the gains, the cut flow and a plot for each cut."""
    from cdms_jax.report.page import Page
    from cdms_jax.report.selection import add_selection

    report = output.with_name(f"{output.name}.html")
    inputs = [*files, *filter(None, [labels])]
    check_table_output(output, overwrite=overwrite, inputs=inputs)
    check_free(report, overwrite=overwrite, inputs=inputs)
    selection = selection_of(read_files(list(files), reading, labels), settings, listed(files, 3))
    page = Page(f"Selection of {listed(files, 3)}", simulated=Record.of(selection.table).simulated, pdfs=False)
    add_selection(page, selection)
    with staged(report, overwrite=overwrite) as draft:
        page.write(draft)
        write_table(selection.table, output, overwrite=overwrite)
    return selection, report
