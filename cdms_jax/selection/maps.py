"""The projective partition and delay maps."""

import numpy as np
import pandas as pd

from cdms_jax.detector import GEOMETRY, IZIP
from cdms_jax.errors import listed, require
from cdms_jax.features import TIME_ZERO, column
from cdms_jax.io.tables.read import tidy_frame
from cdms_jax.table import derived
from cdms_jax.table.record import Record
from cdms_jax.table.setup import Setup


def projective_maps(table: pd.DataFrame, side: int = 1) -> pd.DataFrame:
    """Over one face's wedges at angles θ: partition X = Σ a cos θ / Σ a, delay X = −Σ t cos θ (s); Y with sin."""
    table = tidy_frame(table)
    _require_known_geometry(Record.of(table).setup)
    live = derived.live_channels(table)
    suffix = f"S{side}" if side != 1 or any(name.endswith(("S1", "S2")) for name in live) else ""
    wedges = [f"{name}{suffix}" for name in "CDE"]
    absent = [name for name in wedges if name not in live or name not in GEOMETRY]
    require(
        not absent,
        f"The maps need all three wedge channels ({listed(wedges)}), and {listed(absent)} is missing or dead.",
    )
    directions = np.exp(1j * np.radians([GEOMETRY[name].centre_deg for name in wedges]))
    delay = -derived.matrix(table, [column(name, TIME_ZERO) for name in wedges], wedges[0]) @ directions
    amplitudes = derived.matrix(table, [column(name, "amp") for name in wedges], None)
    with np.errstate(invalid="ignore", divide="ignore"):
        partition = amplitudes @ directions / amplitudes.sum(axis=1)
    columns = {
        "partition_x": partition.real,
        "partition_y": partition.imag,
        "delay_x": delay.real,
        "delay_y": delay.imag,
    }
    return pd.DataFrame(columns, index=table.index)


def _require_known_geometry(setup: Setup | None) -> None:
    require(
        not setup or not setup.guessed_names,
        "The maps need to know which channel is which, and the traces did not state that. "
        "Extract them with detector.channels.",
    )
    require(not setup or setup.detector_type != IZIP, "The maps are those of the HV layout, and this is an iZIP.")
