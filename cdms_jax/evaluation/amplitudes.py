"""What a model of whole waveforms needs beside the amplitudes: their noise, and the scan's energies."""

import logging

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from cdms_jax import features
from cdms_jax.errors import CdmsError, listed, require
from cdms_jax.models.data import Amplitudes
from cdms_jax.pulses.calibration import Calibration
from cdms_jax.selection import lines
from cdms_jax.selection.settings import SelectSettings
from cdms_jax.selection.stored import StoredSelection
from cdms_jax.table.intake import Intake
from cdms_jax.table.record import Record
from cdms_jax.table.runs import find_runs

_LINE_WINDOW = 0.1  # half width, as a share of the line's energy: a gain that drifts must stay within it
_SHARE_WITH_AMPLITUDES = 0.9
_SHARE_WITH_CROSSINGS = 0.5
_WITHOUT_TEMPLATES = (
    "has lost the templates that its amplitudes came from, or joins amplitudes from different ones. "
    "Extract the files together, and write tables with cdms.write_table"
)

_log = logging.getLogger(__name__)


def with_amplitudes(intake: Intake, times: tuple[str, ...]) -> tuple[str, ...]:
    """These features, and the multi-template amplitudes if the table has them. Weak events have only those."""
    table = intake.table
    names = features.amplitude_names(intake.channels, features.template_count(table.columns))
    if not names or _share_complete(intake, names) < _SHARE_WITH_AMPLITUDES:
        return times
    if _calibration(table) is None:
        _log.warning("The table %s. Only its times are used.", _WITHOUT_TEMPLATES)
        return times
    return (*times, *names) if _share_complete(intake, times) >= _SHARE_WITH_CROSSINGS else names


def amplitude_columns(table: pd.DataFrame, names: tuple[str, ...]) -> Int[np.ndarray, "channel template"] | None:
    """The places of the features that are all of some channels' amplitudes, if there are such."""
    count = features.template_count(table.columns)
    wanted = [features.amplitude_names([channel], count) for channel in features.channels_of(names)]
    found = [[names.index(name) for name in some] for some in wanted if count > 1 and set(some) <= set(names)]
    return np.array(found) if found else None


def amplitudes_of(
    table: pd.DataFrame,
    rows: Int[np.ndarray, " event"],
    names: tuple[str, ...],
    columns: Int[np.ndarray, "channel template"],
    lines_kev: tuple[float, ...] | None,
) -> Amplitudes:
    calibration = _calibration(table)
    if calibration is None or calibration.basis is None:
        raise CdmsError(f"{_WITHOUT_TEMPLATES}, or train with features=timing.")
    basis = calibration.basis
    heights = [names[index] for index in columns[:, 0]]
    channels = features.channels_of(heights)
    require(
        set(channels) <= set(basis.channels) and columns.shape[1] == basis.count,
        f"its amplitudes are not those of its templates: {basis.count} for each of {listed(basis.channels, 16)}.",
    )
    selection = StoredSelection.of(Record.of(table))
    lines_kev = lines_kev or (selection.settings if selection else SelectSettings()).lines_kev
    energy = _energies(table, rows, table[heights].to_numpy(float)[rows].sum(axis=1), lines_kev)
    if not np.isfinite(energy).any():
        _log.warning(
            "No run shows the lines at %s keV, so the model gives no energy. Name your source's with lines_kev=.",
            listed(lines_kev),
        )
    generator = basis.delay_generator(channels) * calibration.sample_rate_hz
    return Amplitudes(columns, basis.noise_covariance(channels), generator, energy)


def _calibration(table: pd.DataFrame) -> Calibration | None:
    """The table's, if that has the templates of a multi-template fit."""
    stored = Record.of(table).calibration
    return Calibration.from_record(stored) if stored and stored.get("basis") else None


def _share_complete(intake: Intake, names: tuple[str, ...]) -> float:
    """Of the rows without a flag."""
    complete = intake.marks.clean
    rows = max(complete.sum(), 1)
    for name in names:
        complete &= intake.table[name].notna().to_numpy() if name in intake.table else False
    return complete.sum() / rows


def _energies(
    table: pd.DataFrame, rows: np.ndarray, total: Float[np.ndarray, " event"], lines_kev: tuple[float, ...]
) -> Float[np.ndarray, " event"]:
    """The energy of each event's line, or NaN. A column `energy` that shows no lines is taken as it is."""
    given = table["energy"].to_numpy(float)[rows] if "energy" in table else np.full(len(rows), np.nan)
    given = np.where(given > 0, given, np.nan)
    at_lines = _nearest_line(given, lines_kev)
    if 2 * np.isfinite(at_lines).sum() < np.isfinite(given).sum():
        return given
    for events in pd.Series(rows).groupby(find_runs(table)[rows]).indices.values():
        if not np.isfinite(given[events]).any():
            scale = lines.find_scale(total[events], lines_kev, _LINE_WINDOW)
            at_lines[events] = _nearest_line(total[events] / scale, lines_kev)
    return at_lines


def _nearest_line(energy: Float[np.ndarray, " event"], lines_kev: tuple[float, ...]) -> Float[np.ndarray, " event"]:
    near = np.abs(lines.offset_from_lines(energy, lines_kev)) <= _LINE_WINDOW
    return np.where(near, lines.nearest_line(energy, lines_kev), np.nan)
