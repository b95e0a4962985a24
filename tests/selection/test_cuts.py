import numpy as np
import pandas as pd
import pytest

import cdms_jax as cdms
from cdms_jax.selection.cuts import cut_flow
from cdms_jax.selection.lines import find_scale
from cdms_jax.selection.stored import StoredSelection
from cdms_jax.table.record import Record
from tests.selection.planted import delayed, source_scan

FAULTS = {"background": 0.25, "pile_up": 0.05, "saturation": 0.05, "gain_drift": 0.1}


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    path = tmp_path_factory.mktemp("faulty") / "scan.h5"
    truth = cdms.simulate(path, detector="hv6", events_per_position=1000, faults=FAULTS, seed=3)
    table = cdms.extract(path)
    return truth, table, cdms.select(table), path


def test_clean_events_stay_and_planted_faults_go(faulty):
    truth, table, selected, _ = faulty
    kept = (selected["flags"] + selected["cuts"]) == ""
    planted = {
        "pile-up": truth["pile_up_share"] > 0,
        "saturation": np.isfinite(truth["saturation_share"]),
        "background": truth["background"],
    }
    assert len(selected) == len(table)
    assert kept[~np.any(list(planted.values()), axis=0)].mean() >= 0.95
    for name, rows in planted.items():
        assert kept[rows].mean() <= 0.05, name
    assert cut_flow(selected)["left"].iloc[-1] == kept.sum()


def test_a_ten_per_cent_drift_is_corrected_to_one_and_position_dependence_stays(faulty):
    truth, table, selected, _ = faulty
    for index, channel in enumerate("ABCDEF"):
        steady = table[f"P{channel}amp"] / (1 + truth["gain_change"] * (-1) ** index)
        assert (selected[f"P{channel}amp"] / steady - 1).abs().max() < 0.01
    by_position = selected.groupby("y")["PFamp"].median()
    assert by_position.max() > 2 * by_position.min()


def test_selecting_twice_changes_nothing(faulty):
    selected = faulty[2]
    again = cdms.select(selected)
    np.testing.assert_allclose(again["PAamp"], selected["PAamp"], rtol=1e-9)
    assert again["cuts"].equals(selected["cuts"])


def test_training_leaves_marked_rows_out_and_prediction_skips_the_cuts_that_need_a_source(faulty, caplog):
    _, _, selected, path = faulty
    run = cdms.train(selected, model="ridge", features="full")
    marked = (selected["flags"] + selected["cuts"]) != ""
    assert run.metrics["events"] == (~marked).sum()
    assert f"{marked.sum()} of {len(selected)} rows are left out" in caplog.text
    predicted = run.predict(path)
    assert not predicted["flags"].str.contains("share|cut:energy|cut:timing").any()
    assert predicted["y_pred"].isna().equals(selected["flags"] != "")
    assert not predicted["flags"][~marked].str.contains("cut").any()
    np.testing.assert_allclose(predicted["y_pred"][~marked], run.predictions["y_pred"][~marked], atol=1e-6)


def test_each_visit_to_a_position_is_a_run_with_its_own_offsets(tmp_path):
    cdms.simulate(tmp_path / "a.h5", events_per_position=200, passes=2)
    selected = cdms.select(cdms.extract(tmp_path / "a.h5"))
    assert (selected["cuts"] == "").mean() > 0.98
    # Offsets between visits reach 20 %. Runs of 100 events know their own slope to about 1 %.
    assert (selected.filter(like="gain") - 1).abs().max(axis=None) < 0.03


def test_lines_that_are_not_resolved_cut_nothing(scan, caplog):
    """In the published amplitudes each line is about 12 % wide."""
    assert cdms.select(scan)["cuts"].str.contains("energy").mean() < 0.02
    assert "lines were not found" in caplog.text


@pytest.mark.parametrize(("factor", "after"), [(1.12, 500), (1.15, 800), (0.8, 100), (17.7 / 14, 333)])
def test_a_jump_of_the_gain_costs_no_event_and_swaps_no_line(faulty, caplog, factor, after):
    truth, table, steady, _ = faulty
    late = (truth["y"] == truth["y"].iloc[2500]) & (truth.groupby("y").cumcount() >= after)
    amplitudes = table.filter(regex="amp|integral").mul(np.where(late, factor, 1), axis=0)
    selected = cdms.select(table.assign(**amplitudes))
    kept, kept_before = ((one["flags"] + one["cuts"]) == "" for one in (selected, steady))
    assert kept[late].sum() > 0.95 * kept_before[late].sum()
    assert ((selected["energy"] / truth["energy_kev"] - 1)[kept & ~truth["background"]].abs() > 0.1).sum() <= 2
    assert caplog.text.count("The gain jumps") == 1


def test_another_sources_lines_are_pointed_out(table, caplog):
    energy = cdms.select(table)["energy"]
    assert "lines_kev" not in caplog.text
    cdms.select(table.assign(**table.filter(regex="amp|integral").mul(np.where(energy > 16, 0.95, 1), axis=0)))
    assert "ratios do not fit lines_kev" in caplog.text


def test_a_second_selection_replaces_our_energy_and_never_the_users(table):
    unseen = {"lines_kev": (14.0, 17.7, 59.5)}
    assert cdms.select(cdms.select(table), **unseen)["energy"].isna().all()
    without_lines = cdms.select(table.assign(energy=5.0), **unseen)
    assert (cdms.select(without_lines, **unseen)["energy"] == 5).all()
    assert (cdms.select(without_lines)["energy_given"] == 5).all()


def test_steady_gains_are_left_alone(table):
    assert (cdms.select(table).filter(like="gain") - 1).abs().max(axis=None) < 0.01


def test_a_cut_can_be_turned_off_and_missing_columns_are_reported(table, caplog):
    table.loc[3, "PCf20"] += 1e-3
    assert cdms.select(table)["cuts"][3] == "timing"
    assert cdms.select(table, timing_sigmas=None)["cuts"][3] == ""
    cdms.select(table.drop(columns=table.filter(regex="amp|integral").columns))
    assert "lacks the columns for the cut on integral, share, energy" in caplog.text


@pytest.mark.parametrize("seed", range(5))
def test_the_energy_scale_is_found_under_background_and_not_made_up_without_lines(seed):
    random = np.random.default_rng(seed)
    scale, background = 10 ** random.uniform(-8, 3), random.uniform(5, 40, 400)
    lines = random.choice([14.0, 17.7], 300, p=[0.7, 0.3]) * random.normal(1, 0.02, 300)
    assert find_scale(scale * np.append(lines, background), (14.0, 17.7), 0.07) == pytest.approx(scale, rel=0.006)
    assert np.isnan(find_scale(scale * background, (14.0, 17.7), 0.07))


def test_maps_point_at_the_source_and_need_all_wedges(faulty, table):
    selected = faulty[2]
    maps = cdms.projective_maps(selected)[selected["y"] == -29.5].median()
    assert maps["partition_y"] < -abs(maps["partition_x"])
    assert maps["delay_y"] < -abs(maps["delay_x"])
    with pytest.raises(cdms.CdmsError, match="E is missing"):
        cdms.projective_maps(table)


def test_a_weak_physics_run_passes_selection_and_the_stored_cuts(table, tmp_path):
    triggers = {"random": 0.1, "test": 0.02}
    cdms.simulate(tmp_path / "run.h5", uniform="face", events=500, spectrum="falling", triggers=triggers)
    run = cdms.extract(tmp_path / "run.h5", calibration=table)
    pulses = run["flags"] == ""
    assert run.loc[pulses, "PCr20"].isna().mean() > 0.1
    selected = cdms.select(run)
    pd.testing.assert_frame_equal(selected.filter(regex="^P"), run.filter(regex="^P"))
    assert (selected["cuts"][pulses] != "").mean() < 0.03
    assert (selected["cuts"][~pulses] == "").all()
    stored = StoredSelection.of(Record.of(cdms.select(table)))
    assert not np.any(list(stored.failures(run[pulses]).values()))
    assert stored.failures(table.assign(PAintegral=2 * table["PAintegral"]))["integral"].all()


def test_random_triggers_and_test_signals_take_no_part():
    table = delayed(source_scan(), "B", 4.8, slice(300, 400)).assign(time=lambda table: table["event"], flags="")
    table[table.filter(like="amp").columns] *= 1 - 1e-4 * (table[["event"]].to_numpy() % 200)
    others = source_scan(seed=1)[::5].assign(time=lambda table: table["event"] + 0.5, PCr20=0.0)
    others["flags"] = np.resize(["random_trigger", "test_signal"], len(others))
    alone = cdms.select(table)
    mixed = cdms.select(pd.concat([table, others], ignore_index=True))
    pd.testing.assert_frame_equal(mixed[: len(table)], alone, check_dtype=False)
    np.testing.assert_array_equal(mixed[len(table) :][["PBamp", "PBr20"]], others[["PBamp", "PBr20"]])


def test_own_marks_and_an_own_energy_outlast_any_number_of_selections():
    table = source_scan().assign(energy=3.0)
    plain = cdms.select(table)
    table["cuts"] = np.where(table.index < 300, "bad_period", None)
    selected = cdms.select(cdms.select(table))
    assert selected["cuts"].str.contains("bad_period").tolist() == (table.index < 300).tolist()
    assert selected["cuts"][300:].tolist() == plain["cuts"][300:].tolist()
    assert cut_flow(selected)["left"].iloc[-1] == (selected["cuts"] == "").sum()
    assert (selected["energy_given"] == 3).all()
    assert selected["energy"].median() > 13
