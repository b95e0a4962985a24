import numpy as np
import pandas as pd
import pytest

from cdms_jax.io.published import POSITIONS_MM
from cdms_jax.table.positions import find_positions
from cdms_jax.table.runs import find_runs

TRUE = np.repeat(np.arange(13), 300)
Y = np.sort(POSITIONS_MM)[TRUE]


def jittered(size, seed=0):
    return Y + np.random.default_rng(seed).normal(0, size, len(Y))


@pytest.mark.parametrize("size", [0, 1e-6, 0.003, 0.05, 0.1])
@pytest.mark.parametrize("digits", [2, 9])
def test_jitter_makes_no_new_positions_in_any_order(size, digits):
    order = np.random.default_rng(1).permutation(len(Y))
    numbers = find_runs(pd.DataFrame({"y": jittered(size).round(digits)[order]}))
    assert pd.Series(numbers).groupby(TRUE[order]).nunique().eq(1).all()
    assert numbers.max() + 1 >= (13 if size <= 0.05 else 12)


def test_files_or_times_tell_runs_apart_where_the_labels_overlap():
    assert np.array_equal(find_runs(pd.DataFrame({"y": jittered(0.5), "file": TRUE.astype(str)})), TRUE)
    in_turn = pd.DataFrame(
        {"y": 3.0 * TRUE + np.random.default_rng(0).uniform(-0.3, 0.3, len(Y)), "time": np.arange(len(Y))}
    )
    assert np.array_equal(find_runs(in_turn), TRUE)


def test_jitter_in_two_dimensions():
    random = np.random.default_rng(0)
    grid = np.array([(x, y) for x in range(-36, 37, 12) for y in range(-36, 37, 12)], float).repeat(40, axis=0)
    numbers = find_positions(grid + random.normal(0, 0.05, grid.shape)).numbers
    assert pd.Series(numbers).groupby(np.arange(len(grid)) // 40).nunique().eq(1).all()
    assert numbers.max() == 48


@pytest.mark.parametrize(("count", "extent"), [(500, 42), (20, 1), (3, 0.3)])
def test_a_fine_scan_keeps_its_positions(count, extent):
    assert find_positions(np.linspace(0, extent, count).repeat(20)[:, None]).numbers.max() + 1 == count


@pytest.mark.parametrize(("count", "axes"), [(2000, 1), (550_000, 1), (1_000_000, 1), (5000, 2), (200_000, 3)])
def test_continuous_positions_become_cells(count, axes):
    found = find_positions(np.random.default_rng(0).uniform(-42, 0, (count, axes)))
    assert found.continuous
    assert np.bincount(found.numbers).tolist() == pytest.approx([count / 32] * 32, rel=0.02)


def test_a_return_to_a_position_is_a_new_run_and_a_further_file_is_not():
    table = pd.DataFrame(
        {"y": np.repeat([0.0, 0, -5, 0], 200), "file": np.repeat(list("abcd"), 200), "time": np.arange(800.0)}
    )
    assert find_runs(table)[::200].tolist() == [1, 1, 0, 2]
    assert find_runs(table.drop(columns="y"))[::200].tolist() == [0, 1, 2, 3]
    assert find_runs(table.assign(y=table["y"].where(table.index > 0)))[0] == -1


@pytest.mark.parametrize("unit", ["file", "series"])
def test_files_whose_clocks_each_begin_at_zero_are_whole_runs_of_their_own(unit):
    """Each position is visited twice, and so many other events share a moment with each that they look like gaps."""
    numbers = np.repeat(np.arange(120), 50)
    time = np.random.default_rng(0).exponential(1, (120, 50)).cumsum(axis=1).ravel()
    runs = find_runs(pd.DataFrame({"y": numbers // 2 * 0.7, unit: numbers, "time": time}))
    assert np.array_equal(pd.factorize(runs)[0], numbers)


@pytest.mark.parametrize("series", [{}, {"series": 7}])
def test_a_short_file_beside_a_long_one_is_a_run_of_its_own(series):
    time = np.concatenate([np.arange(1000.0), np.arange(200.0)])
    table = pd.DataFrame({"y": 0.0, "file": np.repeat([0, 1], [1000, 200]), "time": time, "event": time} | series)
    assert np.array_equal(find_runs(table), table["file"])


def test_files_of_one_run_stay_together():
    rows = np.arange(len(Y))
    in_turn = {"file": rows // 100, "time": rows % 300.0, "event": rows % 100}
    dealt_with_dates = {"file": rows % 2, "time": 1.7e9 + rows}
    dealt_with_a_counter = {"file": rows % 2, "time": rows, "event": rows}
    for columns in (in_turn, dealt_with_dates, dealt_with_a_counter):
        assert np.array_equal(find_runs(pd.DataFrame({"y": Y} | columns)), TRUE)


@pytest.mark.parametrize("form", ["dates", "dates as text", "seconds as text", "seconds as objects"])
def test_times_in_any_form_tell_visits_apart(form):
    visits = np.repeat([0, 1], 200)
    seconds = pd.Series(1.7e9 + 86400 * visits + np.arange(400))
    time = pd.to_datetime(seconds, unit="s") if "dates" in form else seconds.astype(object)
    table = pd.DataFrame({"y": 0.0, "time": time.astype(str) if "text" in form else time})
    assert np.array_equal(find_runs(table), visits)
