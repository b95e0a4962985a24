"""New runs whose gains differ from those of a steady scan, with and without the correction. All is simulated.

python -m scripts.studies.gains line|face
"""

import itertools
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

import cdms_jax as cdms
from cdms_jax import features
from cdms_jax.selection.gain import divided
from scripts.studies.scores import scores
from scripts.studies.simulated import along_the_line, table_of

_DAYS = 5  # new runs of each kind for each scan, each with its own offsets


def with_gains(table: pd.DataFrame, gains: Mapping[str, float]) -> pd.DataFrame:
    return divided(table, {channel: np.full(len(table), 1 / gain) for channel, gain in gains.items()})


def trials(seed: int, scan_settings: dict[str, Any], inputs: dict[str, Any]) -> Iterator[pd.DataFrame]:
    scan = table_of(seed=seed, **scan_settings)
    run = cdms.train(scan, refit=True)
    channels = features.channels_of(scan)
    random = np.random.default_rng(seed)
    for day, (kind, settings) in itertools.product(range(_DAYS), inputs.items()):
        table = table_of(scan, seed=1000 * seed + day, **settings)
        one = random.choice(channels)
        changes = {
            "none": {},
            "one by 10 %": {one: 0.9},
            "one by 30 %": {one: 0.7},
            "all by about 20 %": dict(zip(channels, np.exp(random.normal(0, 0.2, len(channels))), strict=True)),
        }
        for (change, gains), corrected in itertools.product(changes.items(), (False, True)):
            predicted = run.predict(with_gains(table, gains), correct_gain=corrected)
            yield predicted.assign(input=kind, change=change, corrected=corrected)


def line(seed: int) -> Iterator[pd.DataFrame]:
    spread = {"uniform": "line", "events": 150}
    one_place = {"positions_mm": along_the_line(1, seed), "events_per_position": 50}
    inputs = {"at the lines": spread, "1 keV": spread | {"lines_kev": [1.0]}, "one position": one_place}
    return trials(seed, {"events_per_position": 100}, inputs)


def face(seed: int) -> Iterator[pd.DataFrame]:
    spread = {"detector": "hv12", "uniform": "face", "events": 200}
    inputs = {"at the lines": spread, "1 keV": spread | {"lines_kev": [1.0]}}
    return trials(seed, {"detector": "hv12", "grid_mm": 12, "events_per_position": 50}, inputs)


if __name__ == "__main__":
    study, seeds = {"line": (line, range(400, 408)), "face": (face, range(410, 413))}[sys.argv[1]]
    results = pd.concat(trial for seed in seeds for trial in study(seed))
    rows = {case: scores(some) for case, some in results.groupby(["input", "change", "corrected"], sort=False)}
    print(pd.DataFrame(rows).T.round(2).to_string())
