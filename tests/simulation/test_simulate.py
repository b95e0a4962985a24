import h5py
import numpy as np
import pytest
from scipy import stats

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
        assert row.filter(regex="amp$").idxmax() == f"P{channel}amp"
        assert row.filter(like="r20").idxmin() == f"P{channel}r20"


def test_features_resemble_the_real_scans(table, scan):
    closeness = resemblance(scan, table).set_index("feature")
    assert closeness.loc["start", "correlation of means"] > 0.9
    assert (closeness["simulated mean"] / closeness["real mean"]).drop("start").between(0.8, 1.25).all()


def simulated(tmp_path, **settings):
    """The truth, the traces less their baseline, and the names in the file."""
    truth = cdms.simulate(tmp_path / "a.h5", overwrite=True, **{"samples": 1024, "events_per_position": 20} | settings)
    with h5py.File(tmp_path / "a.h5") as file:
        return truth, file["traces"][:] - 8000.0, set(file)


def test_slips_and_strays_delay_single_channels_by_what_the_truth_says(tmp_path):
    _, steady, _ = simulated(tmp_path, noise_counts=0)
    instability = {"slips": 2, "strays": 0.1, "begins_slipped": 0.5}
    truth, moved, _ = simulated(tmp_path, noise_counts=0, instability=instability)

    def start(traces):
        return (traces > 0.3 * traces.max(axis=2, keepdims=True)).argmax(axis=2)

    slips = truth.filter(like="slip_").to_numpy()
    strays = truth.filter(like="stray_").to_numpy()
    assert slips.any(axis=0).all()
    assert strays.any(axis=1).mean() == pytest.approx(0.1, abs=0.05)
    assert np.abs(start(moved) - start(steady) - slips - strays).max() <= 1


def test_the_real_preset_changes_gains_and_tails_between_runs(tmp_path):
    _, steady, _ = simulated(tmp_path, noise_counts=0)
    truth, changed, _ = simulated(tmp_path, noise_counts=0, instability={"name": "real", "working_point": 0})
    gains = truth.filter(regex="gain_[A-F]").to_numpy()
    assert np.log(gains).std() == pytest.approx(0.2, rel=0.2)
    assert changed.max(axis=2) / steady.max(axis=2) == pytest.approx(gains, rel=2e-3)
    truth, changed, _ = simulated(tmp_path, noise_counts=0, instability={"working_point": 0.13})
    tail = np.log(changed[:, 0, -1] / changed[:, 0].max(axis=1) / (steady[:, 0, -1] / steady[:, 0].max(axis=1)))
    assert np.corrcoef(tail, truth["working_point_A"])[0, 1] < -0.95


def test_a_uniform_run_has_no_labels_and_the_chosen_spectrum(tmp_path):
    small = {"samples": 64, "detector": {"pretrigger_samples": 20}}
    face, _, names = simulated(tmp_path, uniform="face", spectrum="falling", range_kev=[0.5, 50], **small)
    assert names == {"traces", "time", "truth"}
    assert stats.kstest((face["true_x"] ** 2 + face["true_y"] ** 2) / 50**2, "uniform").pvalue > 0.01
    assert stats.kstest(face["energy_kev"], stats.loguniform(0.5, 50).cdf).pvalue > 0.01
    line, _, _ = simulated(tmp_path, uniform="line", lines_kev=1, **small)
    assert stats.kstest(line["true_y"], stats.uniform(-41.9, 41.9).cdf).pvalue > 0.01
    assert line["energy_kev"].mean() == pytest.approx(1, rel=0.01)


def test_randoms_and_dead_channels_hold_only_noise_which_may_be_correlated(tmp_path):
    settings = {"triggers": {"random": 0.3, "test": 0.1}, "dead_channels": ["C"], "noise_correlation": 0.6}
    truth, traces, names = simulated(tmp_path, **settings)
    noise = traces[truth["trigger_type"] == 2]
    assert "trigger_type" in names
    assert len(noise) / len(truth) == pytest.approx(0.3, abs=0.07)
    assert [noise.std(), traces[:, 2].std()] == pytest.approx([12, 12], rel=0.05)
    assert np.corrcoef(noise[:, 0].ravel(), noise[:, 1].ravel())[0, 1] == pytest.approx(0.6, abs=0.05)
    assert traces[truth["trigger_type"] == 6, 0, 900] == pytest.approx(2500, abs=60)


def test_settings_without_effect_are_named_and_pile_up_lies_within_a_short_trace(tmp_path, caplog):
    settings = {"events": 50, "range_kev": [1, 2], "events_per_position": 5, "faults": {"pile_up": 1}, "samples": 768}
    truth = cdms.simulate(tmp_path / "short.h5", **settings)
    assert [message.split()[0] for message in caplog.messages] == ["events", "range_kev"]
    assert truth["pile_up_delay_s"].max() < (768 - 500) / 1.25e6
