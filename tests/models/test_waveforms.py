"""Position and energy from whole waveforms, against the simulator's truth."""

import re

import numpy as np
import pandas as pd
import pytest

import cdms_jax as cdms
from cdms_jax import CdmsError, features
from cdms_jax.pulses.calibration import Calibration
from cdms_jax.table.record import Record
from scripts.studies import real_shapes, weak_events
from scripts.studies.gains import with_gains
from scripts.studies.scores import AT_THE_LINES, TIMING_ALONE, scores
from scripts.studies.simulated import along_the_line
from tests import samples

NEW_RUNS = {"positions_mm": along_the_line(50, seed=0), "events_per_position": 4, "seed": 7}
QUICK = {"inner_folds": 0}


def new_runs(**settings):
    return samples.simulated(samples.LINE_SCAN, **NEW_RUNS, **settings)


def amplitudes_in(table):
    return list(features.amplitude_names(features.channels_of(table), features.template_count(table)))


@pytest.fixture(scope="module")
def line_scan():
    return samples.simulated(**samples.LINE_SCAN)


@pytest.fixture(scope="module")
def run(line_scan, tmp_path_factory):
    return cdms.load(cdms.train(line_scan, refit=True).save(tmp_path_factory.mktemp("waveforms") / "run"))


@pytest.mark.parametrize(("lines_kev", "most_mm"), [([50.0], 1.4), ([14.0, 17.7], 1.4), ([1.0], 1.7), ([0.25], 3.1)])
def test_every_energy_is_placed_and_measured_with_honest_error_bars(run, lines_kev, most_mm):
    found = scores(run.predict(new_runs(lines_kev=lines_kev)))
    assert found["unflagged"] >= 95
    assert found["rmse_mm"] < most_mm
    assert abs(found["energy_bias"]) < 3
    # One scan's 13 runs size the error bars only to about a fifth. The study pools many scans.
    for name in ("within", "energy_within"):
        assert 53 <= found[f"{name}_1"] <= 85
        assert found[f"{name}_2"] >= 90


def test_it_beats_timing_and_boosted_trees_at_the_lines(run, line_scan):
    table = new_runs(lines_kev=[14.0, 17.7])
    timing = cdms.train(line_scan, features="timing", refit=True).predict(table)
    error = scores(run.predict(table))["rmse_mm"]
    assert "energy_pred" not in timing
    assert error < scores(timing)["rmse_mm"]
    assert error < 0.7 * np.sqrt(np.mean(weak_events.Trees(line_scan, ("y",)).distances(table) ** 2))
    times_alone = run.predict(table.drop(columns=amplitudes_in(table)))
    np.testing.assert_allclose(times_alone["y_pred"], timing["y_pred"], atol=1e-3)
    assert times_alone["energy_pred"].isna().all()


def test_noisy_crossings_do_not_move_a_weak_event(run):
    table = new_runs(lines_kev=[1.0])
    crossings = [name for name in table if features.is_time(name)]
    assert table[crossings].notna().all(axis=1).any()
    without = run.predict(table.assign(**dict.fromkeys(crossings, np.nan)))
    np.testing.assert_allclose(run.predict(table)["y_pred"], without["y_pred"], atol=0.02)


def test_a_noisier_day_gets_wider_error_bars(run):
    found = scores(run.predict(new_runs(lines_kev=[1.0], noise_counts=21.0)))
    assert found["unflagged"] >= 90
    assert min(found["within_2"], found["energy_within_2"]) >= 90


def test_pure_noise_is_not_placed_even_without_its_flag(run, line_scan):
    table = new_runs(lines_kev=[0.25])
    covariance = Calibration.from_record(Record.of(line_scan).calibration).basis.noise_covariance()
    table[amplitudes_in(table)] = np.random.default_rng(0).multivariate_normal(
        0 * covariance[0], covariance, len(table)
    )
    predicted = run.predict(table.assign(flags=""))
    assert predicted[["y_pred", "energy_pred"]].isna().all(axis=None)
    assert (predicted["flags"] != "").all()


@pytest.mark.parametrize("channel", ["A", "D"])
def test_a_dead_channel_is_marginalised_with_a_note(run, channel, caplog):
    whole = run.predict(new_runs(lines_kev=[14.0, 17.7]))
    predicted = run.predict(new_runs(dead_channels=[channel]))
    found = scores(predicted)
    assert f"without the dead channel {channel}" in caplog.text
    assert found["unflagged"] >= 95
    assert found["rmse_mm"] < 1.5 * scores(whole)["rmse_mm"]
    assert min(found["within_2"], found["energy_within_2"]) >= 88
    assert predicted["y_sigma"].mean() > whole["y_sigma"].mean()


def test_rows_with_different_dead_channels_are_each_placed_as_if_alone(run):
    table = new_runs(lines_kev=[1.0])
    x = table.reindex(columns=run.predictor.names).to_numpy(copy=True)
    for first, channel in enumerate("BC"):
        x[first::3, [name.startswith(f"P{channel}") for name in run.predictor.names]] = np.nan
    together = run.predictor.estimate(x)
    assert np.isfinite(together.position).all()
    for first in range(3):
        np.testing.assert_allclose(together.position[first::3], run.predictor.estimate(x[first::3]).position, atol=1e-3)


def test_the_energy_scale_is_that_of_the_named_lines(run, line_scan, caplog):
    def energies(table, **settings):
        return cdms.train(table, refit=True, split=QUICK, **settings).predictions.get("energy_pred")

    usual = run.predictions["energy_pred"]
    np.testing.assert_allclose(energies(line_scan, lines_kev=[7.0, 8.85]), usual / 2, rtol=0.03)
    np.testing.assert_allclose(energies(line_scan.assign(energy=3 * line_scan["energy_kev"])), 3 * usual, rtol=0.04)
    assert energies(line_scan, lines_kev=[5.9, 60.0]) is None
    assert "No run shows the lines at 5.9, 60" in caplog.text


def test_a_run_without_lines_still_counts(line_scan):
    table = line_scan.copy()
    smeared = table["y"] == table["y"].min()
    table.loc[smeared, amplitudes_in(table)] *= np.linspace(0.6, 1.6, smeared.sum())[:, None]
    predicted = cdms.train(table, refit=True, split=QUICK).predict(line_scan)
    assert (predicted["energy_pred"] / line_scan["energy_kev"] - 1).abs().quantile(0.95) < 0.05
    assert (predicted["y_pred"] - line_scan["y"])[smeared].abs().median() < 2


def test_other_models_take_the_amplitudes_as_features(line_scan):
    ridge = cdms.train(line_scan, model="ridge", features="amplitudes", split=QUICK)
    assert list(ridge.predictor.names) == amplitudes_in(line_scan)
    assert ridge.metrics["rmse_mm"]["held_out"][0] < 4
    with pytest.raises(CdmsError, match="no multi-template amplitudes"):
        cdms.train(line_scan.drop(columns=amplitudes_in(line_scan)), features="amplitudes")


def test_amplitudes_without_their_templates_are_not_used(line_scan, caplog):
    table = line_scan.drop(columns="measured_with")
    table.attrs = {}
    assert not features.uses_calibration(cdms.train(table, split=QUICK).predictor.names)
    assert "Only its times are used" in caplog.text
    with pytest.raises(CdmsError, match="lost the templates"):
        cdms.train(table, features="amplitudes")


@pytest.mark.pdfs
def test_a_face_with_twelve_channels(tmp_path):
    run = cdms.train(samples.simulated(**samples.FACE_SCAN), refit=True, split={"inner_folds": 3})
    strong, weak = (
        scores(run.predict(samples.simulated(samples.FACE_SCAN, **samples.FACE_RUN, **energy)))
        for energy in ({}, {"lines_kev": [1.0]})
    )
    assert strong["rmse_mm"] < 3
    assert weak["rmse_mm"] < 1.5 * strong["rmse_mm"]
    assert (run.save(tmp_path / "run") / "figures/residual_map.pdf").exists()


def test_real_shapes_with_real_gains(scan):
    found = real_shapes.study(real_shapes.tables_of(scan, events_a_position=40), every=4)
    assert found["rmse_mm"][AT_THE_LINES] < 1.05 * found["rmse_mm"][TIMING_ALONE]
    assert found["rmse_mm"]["1 keV"] < 3.2
    assert found["rmse_mm"]["0.25 keV"] < 5
    assert (found["unflagged"] >= 90).all()


@pytest.mark.parametrize(
    ("settings", "gain"),
    [({"lines_kev": [14.0, 17.7]}, 0.7), ({"lines_kev": [1.0]}, 0.7), ({"dead_channels": ["D"]}, 0.8)],
)
def test_a_change_in_one_channels_gain_is_taken_out(run, settings, gain, caplog):
    table = new_runs(**settings)
    steady = run.predict(table)
    assert "change of gain" not in caplog.text
    changed = with_gains(table, {"C": gain})
    corrected = run.predict(changed)
    percent = float(re.search(r"since training: C by (\S+)%\.$", caplog.messages[-1])[1])
    assert 1 + percent / 100 == pytest.approx(gain, abs=0.03)
    assert scores(corrected)["rmse_mm"] < 1.15 * scores(steady)["rmse_mm"]
    assert (corrected["energy_pred"] / steady["energy_pred"]).mean() == pytest.approx(1, abs=0.01)
    assert (run.predict(changed, correct_gain=False)["y_pred"] - steady["y_pred"]).abs().mean() > 1


def test_each_file_has_its_own_gains_and_a_change_in_all_channels_widens_the_energies(run):
    table = new_runs(lines_kev=[14.0, 17.7])
    changed = with_gains(table, {"A": 1.2, "B": 0.85, "C": 0.9, "D": 1.1, "F": 1.05})
    both = run.predict(pd.concat([table.assign(file="before"), changed.assign(file="after")]))
    before, after = (both[both["file"] == name] for name in ("before", "after"))
    np.testing.assert_allclose(before["y_pred"], run.predict(table)["y_pred"], atol=1e-3)
    assert scores(after)["rmse_mm"] < 1.15 * scores(before)["rmse_mm"]
    assert abs(scores(after)["energy_bias"]) < 4
    assert (after["energy_sigma"] / after["energy_pred"]).median() == pytest.approx(0.065, abs=0.02)


def test_events_beyond_the_scan_are_no_change_of_gain(run):
    table = samples.simulated(samples.LINE_SCAN, positions_mm=[15], events_per_position=60, lines_kev=[1.0], seed=9)
    pd.testing.assert_frame_equal(run.predict(table), run.predict(table, correct_gain=False))


def test_runs_that_are_judged_as_one_get_no_gain_of_another(run, monkeypatch):
    monkeypatch.setattr("cdms_jax.inference.sample.MOST_RUNS", 1)
    table = new_runs(lines_kev=[14.0, 17.7])
    files = {"first": table, "changed": with_gains(table, {"C": 0.7}), "steady": table[:20]}
    predicted = run.predict(pd.concat(rows.assign(file=name) for name, rows in files.items()))
    assert "PCgain" not in predicted
    assert predicted["flags"].str.contains("run_unlike").equals(predicted["file"] != "first")


def test_a_few_pulses_too_weak_to_place_leave_an_error_to_quote(run, line_scan):
    table = line_scan.copy()
    table.loc[::100, amplitudes_in(table)] *= 1e-3
    metrics = cdms.train(table, refit=True).metrics
    assert metrics["events_not_placed"] == len(table[::100])
    assert metrics["inner_rmse_mm"] == pytest.approx(run.metrics["inner_rmse_mm"], rel=0.1)
    assert metrics["rmse_mm"]["held_out"] == pytest.approx(run.metrics["rmse_mm"]["held_out"], rel=0.1)
    table.loc[table["y"] > -15, amplitudes_in(table)] *= 1e-9
    with pytest.raises(CdmsError, match="gives no position for"):
        cdms.train(table, refit=True)
