"""`reproduce`: the paper's whole study, or chosen parts of it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from cdms_jax import progress
from cdms_jax.errors import blame
from cdms_jax.io.journal import Journal
from cdms_jax.io.output import staged
from cdms_jax.io.paths import PathLike, as_path
from cdms_jax.paper import regression, trials
from cdms_jax.paper.bench import Bench
from cdms_jax.paper.findings import differences, findings
from cdms_jax.paper.pages import data as data_section
from cdms_jax.paper.pages import regression as regression_sections
from cdms_jax.paper.pages import trials as trial_sections
from cdms_jax.paper.published import PUBLISHED
from cdms_jax.paper.settings import PAPERS_EPOCHS, StudySettings
from cdms_jax.report.page import Page
from cdms_jax.settings import build, plain, preset
from cdms_jax.table.files import write_table
from cdms_jax.table.record import Record
from cdms_jax.workflows.provenance import provenance
from cdms_jax.workflows.scan import Scan, TableInput, open_scan

MARKER = "results.csv"
_KEY = ["analysis", "features", "model", "quantity"]
_COLUMNS = [*_KEY, "ours", "published", "lowest", "highest", "seeds"]
# What computes each analysis, and what draws it.
_PARTS: dict[str, tuple[Callable[[Bench], Any], Callable[[Page, Bench, Any], None]]] = {
    "data": (trials.counts, data_section.add_data),
    "analytic": (trials.analytic, trial_sections.add_analytic),
    "linear": (regression.linear_grid, regression_sections.add_linear),
    "importance": (regression.importance, regression_sections.add_importance),
    "networks": (trials.networks, trial_sections.add_networks),
    "symbolic": (trials.formulas, trial_sections.add_symbolic),
    "default": (trials.default_model, trial_sections.add_default),
    "clocks": (trials.clock_slips, trial_sections.add_slips),
}


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    results: pd.DataFrame  # as in results.csv
    findings: list[str]
    _scan: Scan
    _bench: Bench
    _parts: dict[str, Any]

    @property
    def skipped(self) -> list[str]:
        """Why some of the analyses could not be made."""
        return self._bench.skipped

    def save(self, folder: PathLike, *, overwrite: bool = False) -> Path:
        """Write report.html, results.csv and every figure as a PDF."""
        path = as_path(folder)
        with staged(path, overwrite=overwrite, marker=MARKER) as draft:
            write_table(self.results, draft / MARKER)
            self._page().write(draft / "report.html")
        return path

    def _page(self) -> Page:
        published = self._scan.origin.is_published
        simulated = Record.of(self._scan.table).simulated
        page = Page(
            "The study of arXiv:2404.10971" + (", reproduced" if published else f" on {self._scan.origin.name}"),
            simulated=simulated,
        )
        if published:
            page.text(
                "Data: the Am-241 scan of the University of Minnesota SuperCDMS group and FAIR4HEP (Cushman, "
                "Fritts, Chambers, Roy and Li), MIT licence."
            )
        page.heading("Findings")
        page.bullets(self.findings + self.skipped)
        if len(compared := self.results.dropna(subset="published")):
            page.text("Beside the published figures; ours are medians over the seeds.")
            page.table(compared)
            differing = list(differences(self.results))
            page.text(
                "Where we differ by more than the seeds do:" if differing else "All of these agree with the paper."
            )
            page.bullets(differing)
        for name, part in self._parts.items():
            _PARTS[name][1](page, self._bench, part)
            errors = self.results[(self.results["analysis"] == name) & self.results["quantity"].str.contains("RMSE")]
            if len(errors):
                page.table(errors.pivot_table("ours", ["features", "model"], "quantity", sort=False).reset_index())
        page.heading("Record")
        page.code("Settings", yaml.safe_dump(plain(self._bench.settings), sort_keys=False))
        page.code(
            "Inputs, device and versions", yaml.safe_dump(provenance(self._scan.origin.checksums), sort_keys=False)
        )
        return page


def reproduce(table: TableInput = None, settings: StudySettings | None = None, **chosen: Any) -> Study:
    """Run the paper's analyses on a table; with none, on the published scan, beside the published figures.

    The settings are those of `cdms reproduce`, such as `analyses=["linear", "importance"]`.
    """
    checked = build(StudySettings, preset("settings", settings) | chosen)
    return study_of(open_scan(table), checked)


def study_of(scan: Scan, settings: StudySettings, journal: Journal | None = None) -> Study:
    names = [name for name in _PARTS if name in settings.analyses]
    parts = {}
    with blame(scan.origin.name), progress.task("Analyses", len(names)) as advance:
        bench = Bench(scan.table, settings, journal)
        for name in names:
            if part := _PARTS[name][0](bench):
                parts[name] = part
            advance(1)
    results = pd.DataFrame(bench.rows, columns=_COLUMNS)
    comparable = scan.origin.is_published and settings.split == StudySettings().split and not settings.align_clocks
    results["published"] = [
        PUBLISHED.get(tuple(key), np.nan) if comparable else np.nan for key in results[_KEY].to_numpy()
    ]
    if settings.epochs < PAPERS_EPOCHS:
        results.loc[results["analysis"] == "networks", "published"] = np.nan
    return Study(results, list(findings(results, settings.epochs)), scan, bench, parts)
