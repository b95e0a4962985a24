"""`physics`: positions, energies and a fiducial cut for unlabelled files, with one page."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from cdms_jax.errors import CdmsError
from cdms_jax.evaluation import fiducial
from cdms_jax.evaluation.trials import Trials
from cdms_jax.extraction.source import ExtractSettings
from cdms_jax.inference.physics import Census
from cdms_jax.inference.predictor import Predictor
from cdms_jax.io.journal import Journal
from cdms_jax.io.output import staged
from cdms_jax.io.paths import PathLike, as_path
from cdms_jax.io.tables.read import TableSettings
from cdms_jax.recording import recorded_warnings
from cdms_jax.table.files import write_table
from cdms_jax.workflows import predict

if TYPE_CHECKING:
    from cdms_jax.report.page import Page

MARKER = "report.html"
_FEWEST_FROM_WAVEFORMS = 0.98  # of the usable events
_WITHOUT_WAVEFORMS = (
    "No efficiency is given: the scan's holds for events that are placed from whole waveforms, and these "
    "have only times. Give the traces themselves, or extract them with --calibration RUN_DIR."
)


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """A physics run's cut, and what the scan says about it."""

    predictor: Predictor
    census: Census
    of_scan: pd.DataFrame | str  # the shares kept and leaked against energy, or why the scan cannot give them
    name: str | None
    warnings: list[str] = field(default_factory=list)  # those that reading and placing the events gave

    @classmethod
    def of(
        cls, predictor: Predictor, trials: Trials, plane: fiducial.Plane, radius_mm: float, name: str | None = None
    ) -> Analysis:
        fiducial.require_radius(plane, radius_mm)
        try:
            shares: pd.DataFrame | str = fiducial.against_energy(trials, plane, radius_mm)
        except CdmsError as declined:
            shares = str(declined)
        return cls(predictor, Census(predictor.targets, plane, radius_mm), shares, name)

    @property
    def shares(self) -> pd.DataFrame | str:
        """The scan's, if they hold for the events that have been cut. Only whole waveforms give an energy."""
        if isinstance(self.of_scan, str):
            return self.of_scan
        events = self.census.events
        if events.empty:
            return "No efficiency is given: every event is flagged, so the scan's does not hold."
        of_waveforms = self.of_scan["energy_kev"].notna().any()
        if of_waveforms and events["energy_pred"].count() < _FEWEST_FROM_WAVEFORMS * len(events):
            return _WITHOUT_WAVEFORMS
        # In more noise, a pulse fares as a weaker one did in the scan's.
        return self.of_scan.assign(energy_kev=self.of_scan["energy_kev"] * self.census.noise_factor)

    def write(self, rows: Iterable[pd.DataFrame], folder: Path, suffix: str, *, overwrite: bool) -> None:
        """`rows` have been through the census's cut, or go through it as they are written."""
        with staged(folder, overwrite=overwrite, marker=MARKER) as draft:
            predict.write_predictions(rows, self.predictor, draft / f"events.{suffix}", overwrite=False)
            if not isinstance(shares := self.shares, str):
                write_table(shares, draft / "efficiency.csv")
            self._page().write(draft / MARKER)

    def _page(self) -> "Page":
        from cdms_jax.report.page import Page
        from cdms_jax.report.physics import add_physics_run

        name = self.name or f"{self.census.rows:,} events"
        page = Page(f"Physics run: {name}", simulated=self.predictor.record.simulated)
        add_physics_run(page, self.census, self.shares, self.warnings)
        return page


@dataclass(frozen=True, eq=False, repr=False)
class PhysicsRun:
    table: pd.DataFrame  # the predictions, with the column `fiducial`
    analysis: Analysis

    @property
    def efficiency(self) -> pd.DataFrame:
        """The shares of inner events kept and of outer events let in, against energy, with 95 % intervals."""
        if isinstance(shares := self.analysis.shares, str):
            raise CdmsError(shares)
        return shares

    def save(self, folder: PathLike, *, overwrite: bool = False) -> Path:
        """Write events.parquet, efficiency.csv and the page."""
        self.analysis.write([self.table], as_path(folder), "parquet", overwrite=overwrite)
        return as_path(folder)


def physics_to_folder(
    analysis: Analysis,
    files: Sequence[Path],
    folder: Path,
    settings: ExtractSettings,
    reading: TableSettings,
    journal: Journal,
    *,
    suffix: str,
    overwrite: bool,
) -> None:
    """The files are streamed."""
    with recorded_warnings(analysis.warnings):
        rows = predict.pieces(analysis.predictor, files, settings, reading, journal)
        analysis.write(analysis.census.cut(rows), folder, suffix, overwrite=overwrite)
