"""A trained model with its evaluation, in memory and as a run folder."""

import json
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import yaml

from cdms_jax.errors import blame, require
from cdms_jax.evaluation.fiducial import FIDUCIAL_MM, Plane, fiducial_curve, plane_of
from cdms_jax.evaluation.ranking import Summary
from cdms_jax.evaluation.settings import crystal_radius_in
from cdms_jax.evaluation.trials import Trials, read_trials, trials_in, write_trials
from cdms_jax.inference import checkpoint
from cdms_jax.inference.predictor import Predictor
from cdms_jax.io.output import staged
from cdms_jax.io.owned import RUN_MARKER
from cdms_jax.io.paths import PathLike, as_path
from cdms_jax.io.tables.read import tidy_frame
from cdms_jax.models.base import Estimate, Fit
from cdms_jax.models.exhibits import Exhibit
from cdms_jax.models.own.loading import named_again, require_usable
from cdms_jax.recording import recorded_warnings
from cdms_jax.report.tensorboard import write_curves
from cdms_jax.selection.clock_log import ClockLog
from cdms_jax.table.files import read_table, write_table
from cdms_jax.table.intake import take_in
from cdms_jax.workflows import predict
from cdms_jax.workflows.extract import extract_settings
from cdms_jax.workflows.physics import Analysis, PhysicsRun

MARKER = RUN_MARKER
_TRIALS = "trials.npz"
_CLOCKS = "clocks.json"


class _Folder(NamedTuple):
    """Of a loaded run, whose larger files are read only when they are needed."""

    path: Path
    digest: str

    def file(self, name: str) -> Path:
        require(
            checkpoint.read_description(self.path).get("sha256") == self.digest,
            f"{self.path}: has been replaced by another run since it was loaded. Load it again.",
        )
        return self.path / name


@dataclass(eq=False, repr=False)
class Run:
    predictor: Predictor
    history: dict[str, np.ndarray]  # learning curves and the like, for each of the predictor's seeds
    settings: dict[str, Any]
    metrics: dict[str, Any]  # as in metrics.json
    provenance: dict[str, Any]
    _predictions: pd.DataFrame | _Folder
    _trials: Trials | _Folder
    clocks: ClockLog | None = None  # the slips that were taken out of the training table
    _sound_programs: set[str | None] = field(default_factory=set, init=False)

    def __repr__(self) -> str:
        return (
            f"Run({self.settings['model']['kind']}, {len(self.predictor.names)} features, "
            f"{self.settings['seeds']} seeds)"
        )

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        from cdms_jax.report.run import add_against_truth, summary_page

        page = summary_page(self, pdfs=False)
        add_against_truth(page, self)
        return page.html(whole=False)

    @property
    def predictions(self) -> pd.DataFrame:
        """The training table's rows, each predicted by a fit that did not see it if `split` is held_out."""
        if isinstance(self._predictions, _Folder):
            self._predictions = read_table(self._predictions.file("predictions.csv"))
        return self._predictions

    def predict(
        self,
        data: Any,
        *,
        sample_rate_hz: float | None = None,
        channels: str | Iterable[str] | None = None,
        pretrigger_samples: int | None = None,
        detector: str | Mapping[str, Any] | None = None,
        reading: Mapping[str, Any] | None = None,
        align_clocks: bool | None = None,
        correct_gain: bool = True,
    ) -> pd.DataFrame:
        """Positions for a table, an array of traces, or files of either.

        Traces are measured as in training, and by default clocks are aligned if they were there.
        A model of whole waveforms takes out a change in some channels' gains, unless `correct_gain` is false.
        """
        self.require_usable()
        settings = extract_settings(detector, channels, sample_rate_hz, pretrigger_samples, traces=reading)
        return predict.predict(self.predictor.correcting(align_clocks, correct_gain), data, settings)

    def require_usable(self) -> None:
        require_usable(self.predictor.model, Fit(self.predictor.params, self.history), self._sound_programs)

    def features(self, table: pd.DataFrame) -> np.ndarray:
        """The array (event, feature) that `function` takes. `predictor.names` has the features' names."""
        with blame("The table"):
            return self.predictor.features_of(take_in(tidy_frame(table), self.predictor.reference))

    def function(self, x: Any) -> Estimate:
        """The prediction as a pure function of one event's features, or of many events', for jit, vmap and grad.

        It gives `position` and its σ, `spread`. It aligns no clocks and checks nothing.
        """
        return self.predictor.function(x)

    @property
    def trials(self) -> Trials:
        """How the model does at positions that it did not see, at each energy."""
        if isinstance(self._trials, _Folder):
            path = self._trials.file(_TRIALS)
            self._trials = read_trials(path) if path.is_file() else trials_in(self.predictions, self.predictor.targets)
        return self._trials

    @property
    def plane(self) -> Plane:
        return plane_of(self.predictor.targets, self.trials, crystal_radius_in(self.settings))

    def fiducial(self, radius_mm: float) -> pd.DataFrame:
        """For each cut near the radius, the shares of uniform inner events kept and of outer events leaking in."""
        return fiducial_curve(self.trials, self.plane, radius_mm)

    def physics(self, data: Any, radius_mm: float = FIDUCIAL_MM, **settings: Any) -> PhysicsRun:
        """Predictions with a fiducial cut, and the cut's efficiency. The data and settings are those of `predict`."""
        analysis = Analysis.of(self.predictor, self.trials, self.plane, radius_mm)
        with recorded_warnings(analysis.warnings):
            (table,) = analysis.census.cut([self.predict(data, **settings)])
        return PhysicsRun(table, analysis)

    def exhibits(self) -> list[Exhibit]:
        """What the model says of its fit."""
        predictor = self.predictor
        return predictor.model.describe(Fit(predictor.params, self.history), predictor.names, predictor.targets)

    def save(self, folder: PathLike, *, overwrite: bool = False) -> Path:
        """Write the run folder, whole or not at all."""
        path = as_path(folder)
        predictions = self.predictions
        with staged(path, overwrite=overwrite, marker=MARKER) as draft, ThreadPoolExecutor(1) as beside:
            from cdms_jax.report.run import run_page

            rows = beside.submit(write_table, predictions, draft / "predictions.csv")
            checkpoint.save(draft, self.predictor, self.history)
            write_trials(self.trials, draft / _TRIALS)
            (draft / "settings.yaml").write_text(yaml.safe_dump(self.settings, sort_keys=False), encoding="utf-8")
            for name, contents in (("provenance.json", self.provenance), (MARKER, self.metrics)):
                (draft / name).write_text(json.dumps(contents, indent=1), encoding="utf-8")
            if self.clocks:
                (draft / _CLOCKS).write_text(json.dumps(self.clocks.to_stored()), encoding="utf-8")
            run_page(self).write(draft / "report.html")
            if self.settings.get("trainer", {}).get("tensorboard"):
                first = self.settings["first_seed"]
                seeds = set(range(first, first + self.settings["seeds"])) - set(self.metrics["diverged_seeds"])
                write_curves(draft / "tensorboard", self.history, sorted(seeds))
            rows.result()
        return path


def load(folder: PathLike, *, model: Any = None) -> Run:
    """Open a run folder. Nothing in it is run as code.

    To predict with your own model, name it again: as an object, or as its class, which gets the stored settings.
    """
    path = as_path(folder)
    predictor, history = checkpoint.load(path)
    summary = read_summary(path)
    if model is not None:
        with blame(path):
            model = named_again(predictor.model, model, Fit(predictor.params, history), summary.settings["model"])
        predictor = replace(predictor, model=model)
    later = _Folder(path.resolve(), checkpoint.read_description(path)["sha256"])
    return Run(predictor, history, *summary, later, later, _read_clocks(path / _CLOCKS))


def _read_clocks(path: Path) -> ClockLog | None:
    with blame(path, OSError, ValueError, TypeError, KeyError):
        return ClockLog.from_stored(json.loads(path.read_bytes())) if path.is_file() else None


def read_summary(folder: Path) -> Summary:
    def read(name: str, parse: Any) -> dict[str, Any]:
        with blame(folder / name, OSError, ValueError, TypeError, yaml.YAMLError):
            return dict(parse((folder / name).read_bytes()))

    return Summary(read("settings.yaml", yaml.safe_load), read(MARKER, json.loads), read("provenance.json", json.loads))
