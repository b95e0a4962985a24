import h5py
import numpy as np
import pytest

import cdms_jax as cdms
from scripts.benchmarks.resemblance import resemblance


def test_a_seed_repeats_and_another_differs(tmp_path):
    def traces(name, seed):
        cdms.simulate(tmp_path / name, events_per_position=2, seed=seed)
        with h5py.File(tmp_path / name) as file:
            return file["traces"][:]

    first = traces("a.h5", 0)
    assert np.array_equal(first, traces("b.h5", 0))
    assert not np.array_equal(first, traces("c.h5", 1))


def test_the_truth_has_the_lines_and_the_beam_spread(tmp_path):
    truth = cdms.simulate(tmp_path / "a.h5", events_per_position=100, samples=1024)
    assert (truth["true_y"] - truth["y"]).std() == pytest.approx(0.47, rel=0.06)
    assert truth.groupby(truth["energy_kev"] > 16)["energy_kev"].mean().tolist() == pytest.approx(
        [14.0, 17.7], rel=0.005
    )


def test_the_nearest_channel_is_first_and_largest(table):
    centre, wedge = (table[table["y"] == y].median(numeric_only=True) for y in (0, -29.5))
    for row, channel in ((centre, "F"), (wedge, "D")):
        assert row.filter(like="amp").idxmax() == f"P{channel}amp"
        assert row.filter(like="r20").idxmin() == f"P{channel}r20"


def test_features_resemble_the_real_scans(table, scan):
    closeness = resemblance(scan, table).set_index("feature")
    assert closeness.loc["start", "correlation of means"] > 0.9
    assert (closeness["simulated mean"] / closeness["real mean"]).drop("start").between(0.8, 1.25).all()
