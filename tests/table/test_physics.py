"""Wrong data is caught in training and in prediction alike."""

import numpy as np
import pytest

import cdms_jax as cdms
from cdms_jax import CdmsError
from cdms_jax.evaluation.dataset import prepare
from cdms_jax.features import feature_names, is_time
from cdms_jax.table.derived import matrix
from tests import samples

REDUCED = feature_names("reduced", tuple("ABCDF"))


@pytest.fixture(params=["train", "predict"])
def use(request, ridge_run):
    return (
        cdms.load(ridge_run).predict
        if request.param == "predict"
        else lambda table: cdms.train(table, model="ridge", seeds=2).predictions
    )


def times(table):
    return [name for name in table if is_time(name)]


def test_reduced_features_are_the_published_ones(scan, data):
    by = ["y", "Row", "PCstart"]
    published = cdms.read_table(data / "umn-scan/reduced_data.csv").sort_values(by)
    ours = scan.assign(PCstart=scan["PCr20"]).sort_values(by)
    np.testing.assert_allclose(matrix(ours, REDUCED, "A"), published[list(REDUCED)], atol=0.21e-6, rtol=0)


def test_the_real_file_with_a_wrong_header_is_refused(data, use):
    with pytest.raises(CdmsError, match="out of order"):
        use(cdms.read_table(data / "awkward/full_data_wrong_header.csv"))


def test_two_swapped_columns_are_refused(table, use):
    with pytest.raises(CdmsError, match="PCr50 comes before PCr40"):
        use(table.rename(columns={"PCr40": "PCr50", "PCr50": "PCr40"}))


@pytest.mark.parametrize("factor", [1e3, 1e6, 1e9, 1e-6])
def test_other_units_are_refused_with_the_setting_named(table, use, factor):
    table[times(table)] *= factor
    with pytest.raises(CdmsError, match=r"table\.time_unit"):
        use(table)


def test_one_file_in_microseconds_among_several_is_named(table):
    table["file"] = np.where(table.index < 40, "odd.csv", "usual.csv")
    table.loc[:39, times(table)] *= 1e6
    with pytest.raises(CdmsError, match=r"odd\.csv: .*time_unit"):
        cdms.train(table, model="ols")


def test_times_from_the_start_of_the_trace_and_other_spellings_change_nothing(table, use):
    expected = use(table)["y_pred"]
    table[times(table)] = table[times(table)].add(400e-6 + np.random.default_rng(0).normal(0, 9e-6, len(table)), axis=0)
    respelt = table.iloc[:, ::-1].rename(columns=lambda name: f" {name.removeprefix('P').upper()}")
    np.testing.assert_allclose(use(respelt)["y_pred"], expected, atol=1e-7)


def test_bad_rows_get_nan_and_a_flag(table, use):
    table.loc[0, "PCr40"], table.loc[1, "PDf80"], table.loc[2, "PBr10"] = np.nan, np.inf, -999999
    table.loc[3, "PCf20"] = 0.0
    table.loc[4, "flags"] = "pile_up:A"
    before, result = table.copy(), use(table)
    assert result["flags"][:6].tolist() == ["missing_value"] * 3 + ["out_of_order", "pile_up:A", ""]
    assert result[["y_pred", "y_sigma"]].isna().sum().tolist() == [5, 5]
    assert table.equals(before)


def test_a_few_rows_in_microseconds_are_flagged(table, use):
    table.loc[:29, times(table)] *= 1e6
    assert use(table)["flags"].eq("impossible_time").tolist() == [True] * 30 + [False] * 750


def test_other_columns_are_not_taken_for_pulses_or_positions(table, use, tmp_path):
    expected = use(table)["y_pred"]
    table = table.assign(tstart=1.7e9, preamp="ch1", peak_amp=3.0, PTamp=2.0, notes=[[1, "a"]] * len(table))
    result = use(table)
    assert result["y_pred"].equals(expected)
    assert cdms.write_table(result, tmp_path / "out.csv") == len(table)


def test_positions_that_cannot_be_right(table):
    for factor in (1e-3, 1e3):
        with pytest.raises(CdmsError, match="cannot be millimetres"):
            cdms.train(table.assign(y=table["y"] * factor), model="ols")
    table.loc[779, "y"] = -4.0
    assert cdms.train(table, model="ols").metrics["rows_left_out"] == {"stray_position": 1}


def test_a_missing_column_or_channel_is_named(table, use, ridge_run):
    with pytest.raises(CdmsError, match="lacks the column PCr40"):
        use(table.drop(columns="PCr40"))
    with pytest.raises(CdmsError, match="lacks the channel D"):
        cdms.load(ridge_run).predict(table.drop(columns=table.filter(like="PD").columns))


def test_a_few_mistyped_labels_among_long_runs_are_no_position():
    table = samples.linear_table(each=400)
    table.loc[10:14, "y"] *= -1
    dataset = prepare(table, tuple(samples.own_features(table)))
    assert dataset.left_out == {"stray_position": 5}
    assert len(dataset.positions) == 8


def test_one_corrupt_value_spoils_neither_a_fit_nor_its_error(table):
    expected = cdms.train(table, model="ridge", seeds=2).metrics["inner_rmse_mm"]
    table.loc[70, "PCr10"] = -0.02
    run = cdms.train(table, model="ridge", seeds=2)
    assert run.metrics["rows_left_out"] == {"unlike_training": 1}
    assert run.metrics["inner_rmse_mm"] == pytest.approx(expected, rel=0.1)
