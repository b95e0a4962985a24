"""Clock slips taken out of the multi-template fit's amplitudes, in which a delay is a linear map."""

import logging
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from jaxtyping import Float

from cdms_jax import features
from cdms_jax.table.record import Record

if TYPE_CHECKING:
    from cdms_jax.pulses.basis import Basis

_log = logging.getLogger(__name__)


def without_slips(
    table: pd.DataFrame, shifts: dict[str, Float[np.ndarray, " row"]], record: Record
) -> dict[str, Float[np.ndarray, " row"]]:
    """The columns that the fit would have given had each channel not been late by its shift, in seconds."""
    count = features.template_count(table.columns)
    if not count:
        return {}
    from cdms_jax.pulses.calibration import Calibration  # which loads JAX

    calibration = Calibration.from_record(record.calibration) if record.calibration else None
    if calibration is None or calibration.basis is None or calibration.basis.count != count:
        _log.warning("The table has lost its templates, so its clock slips stay in the amplitudes P?amp0 and so on.")
        return {}
    channels = [name for name in calibration.basis.channels if {*features.amplitude_names([name], count)} <= {*table}]
    if not channels:
        return {}
    names = list(features.amplitude_names(channels, count))
    late = np.stack([shifts.get(name, np.zeros(len(table))) for name in channels], axis=1) * calibration.sample_rate_hz
    rows = late.any(axis=1)
    amplitudes = table[names].to_numpy(float, copy=True).reshape(len(table), len(channels), count)
    common = np.zeros(len(table))
    amplitudes[rows], common[rows] = _refitted(amplitudes[rows], late[rows], channels, calibration.basis)
    columns = dict(zip(names, amplitudes.reshape(len(table), -1).T, strict=True))
    if features.FIT_DELAY in table:
        columns[features.FIT_DELAY] = table[features.FIT_DELAY].to_numpy() - common / calibration.sample_rate_hz
    return columns


def _refitted(
    amplitudes: Float[np.ndarray, "event channel template"],
    late: Float[np.ndarray, "event channel"],
    channels: list[str],
    basis: "Basis",
) -> tuple[Float[np.ndarray, "event channel template"], Float[np.ndarray, " event"]]:
    """Also the samples by which the slips had pulled the fit's common delay, and so moved every channel."""
    moved = amplitudes.copy()
    for place, channel in enumerate(channels):
        for samples in pd.unique(late[late[:, place] != 0, place]):
            events = late[:, place] == samples
            moved[events, place] = amplitudes[events, place] @ basis.delay_matrices(-samples, [channel])[0].T

    # The fit takes the delay at which the mean event's matched filter is flat. One Newton step restores that.
    generator = basis.delay_generator(channels)
    heights = (basis.heights * basis.units)[[basis.channels.index(name) for name in channels]]
    slope = np.linalg.solve(basis.noise_covariance(channels), (generator[:, :, 0] * heights[:, None]).ravel())
    first = np.einsum("cmn,ecn->ecm", generator, moved)
    second = np.einsum("cmn,ecn->ecm", generator, first)
    tilt, curvature = (
        np.nan_to_num(part).reshape(len(late), len(slope)) @ slope for part in (amplitudes - moved, first)
    )
    common = np.divide(tilt, curvature, out=late.mean(axis=1), where=curvature > 0)
    common = np.clip(common, late.min(axis=1), late.max(axis=1))
    return moved + common[:, None, None] * (first + common[:, None, None] * second / 2), common
