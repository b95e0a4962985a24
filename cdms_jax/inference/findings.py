"""What the sample of each run showed, and what follows for the run's rows."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from cdms_jax.inference.gains import NO_CHANGE, GainChange
from cdms_jax.inference.sample import run_names
from cdms_jax.models.base import Estimate
from cdms_jax.selection.gain import divided


class Finding(NamedTuple):
    unlike: bool = False  # the training data
    change: GainChange = NO_CHANGE


class RowFindings(NamedTuple):
    findings: list[Finding]
    of_row: Int[np.ndarray, " row"]

    @classmethod
    def of(cls, by_run: Mapping[Hashable, Finding], table: pd.DataFrame) -> RowFindings:
        """The finding under None is that of all the runs which were too many to sample one by one."""
        numbers, runs = pd.factorize(run_names(table))
        return cls([by_run.get(run, by_run.get(None, Finding())) for run in runs], numbers)

    @property
    def unlike(self) -> Bool[np.ndarray, " row"]:
        return np.array([one.unlike for one in self.findings], bool)[self.of_row]

    @property
    def gains(self) -> dict[str, Float[np.ndarray, " row"]]:
        """Of the channels that have changed in any of these runs; NaN in a row whose channel has not."""
        channels = sorted({channel for one in self.findings for channel in one.change.gains})
        by_run = {channel: [one.change.gains.get(channel, np.nan) for one in self.findings] for channel in channels}
        return {channel: np.take(gains, self.of_row) for channel, gains in by_run.items()}

    def with_gains(self, table: pd.DataFrame) -> pd.DataFrame:
        gains = {channel: np.nan_to_num(gain, nan=1.0) for channel, gain in self.gains.items()}
        return divided(table, gains) if gains else table

    def widened(self, estimate: Estimate) -> Estimate:
        """With the doubt on the energy scale in the energies' error bars."""
        if estimate.energy is None:
            return estimate
        scale_error = np.array([one.change.scale_error for one in self.findings])[self.of_row]
        wider: Any = np.hypot(np.asarray(estimate.energy_spread), scale_error * np.asarray(estimate.energy))
        return estimate._replace(energy_spread=wider)
