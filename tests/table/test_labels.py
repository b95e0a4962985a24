from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

import cdms_jax as cdms
from cdms_jax import CdmsError
from cdms_jax.io.labels import Labels
from tests import samples


@pytest.fixture
def files(table, tmp_path):
    """One unlabelled table for each position, in a folder of its own, and the positions."""
    paths = {}
    for number, (y, rows) in enumerate(table.groupby("y", sort=False)):
        path = tmp_path / f"day{number}" / "run.parquet"
        cdms.write_table(rows.drop(columns="y").assign(series=71808081500 + number), path)
        paths[path] = y
    return paths


def test_tables_are_labelled_by_file_or_series(table, files, cli):
    by_file = pd.DataFrame({"File": [f"{path.parent.name}/run.parquet" for path in files], "y (mm)": files.values()})
    by_series = pd.DataFrame({"Series": [f"07180808_15{n:02}" for n in range(len(files))], "y": files.values()})
    for labels in (by_file, by_series):
        np.testing.assert_array_equal(cdms.read_table(files, labels=labels)["y"], table["y"])
    by_series.to_csv("labels.csv", index=False)
    cli("select", *files, "--labels", "labels.csv", "-o", "clean.parquet")
    cli("train", *files, "--labels", "labels.csv", "model=ols", "-o", "run")
    np.testing.assert_array_equal(cdms.read_table("clean.parquet")["y"], table["y"])
    assert cdms.load("run").metrics["rmse_mm"] == cdms.train(table, model="ols").metrics["rmse_mm"]
    with pytest.raises(CdmsError, match="no row for the series 71808081500"):
        cdms.train(cdms.read_table(files), labels=by_series[1:], model="ols")


def test_single_events_are_labelled_but_never_test_signals(tmp_path):
    pd.DataFrame({"event_number": [7, 8, 9], "trigger_type": [1, 6, 1]}).to_csv(tmp_path / "a.csv", index=False)
    labels = pd.DataFrame({"EventNumber": [8, 7], "y": [-8, -7]})
    np.testing.assert_array_equal(cdms.read_table(tmp_path / "a.csv", labels=labels)["y"], [-7, np.nan, np.nan])


def test_one_row_never_labels_two_files(traces, tmp_path):
    paths = [tmp_path / folder / "run0.npy" for folder in "ab"]
    for number, path in enumerate(paths):
        path.parent.mkdir()
        np.save(path, traces[number::2])
    with pytest.raises(CdmsError, match=r"one row fits both .*a/run0\.npy and .*b/run0\.npy"):
        cdms.extract(paths, labels=pd.DataFrame({"file": ["run0.npy"], "y": [0]}))


def tables_of(folder, *columns):
    paths = [folder / f"table{number}.csv" for number in range(len(columns))]
    for path, some in zip(paths, columns, strict=True):
        pd.DataFrame(some).to_csv(path, index=False)
    return paths


def test_one_row_never_labels_files_that_two_tables_name(tmp_path):
    paths = tables_of(tmp_path, *({"file": [f"day{day}/run0.h5"], "event": [0]} for day in (1, 2)))
    with pytest.raises(CdmsError, match="one row fits both day1/run0"):
        cdms.read_table(paths, labels=pd.DataFrame({"file": ["run0.h5"], "y": [0]}))


def test_joined_tables_all_say_where_their_rows_came_from(tmp_path):
    paths = tables_of(tmp_path, {"file": ["a.h5"], "y": [0]}, {"event": [0], "y": [1]}, {"event": [0], "y": [2]})
    assert cdms.read_table(paths)["file"].tolist() == ["a.h5", *map(str, paths[1:])]


def test_some_files_may_go_by_name_and_others_by_series(tmp_path):
    paths = tables_of(tmp_path, {"file": ["a.h5", "b.h5", "c.h5"], "series": [7, None, 7]})
    labels = pd.DataFrame({"file": [None, "b.h5", "c.h5"], "series": [7, None, None], "y": [1, 2, 3]})
    assert cdms.read_table(paths, labels=labels)["y"].tolist() == [1, 2, 3]
    with pytest.raises(CdmsError, match=r"no row for b\.h5\. Its rows are for c\.h5, 7"):
        cdms.read_table(paths, labels=labels.drop(1))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,y,event,z\ntable0.csv,-42,,", None),
        ("Position scan in y\nfile,y,note\ntable0.csv,-42,after LN2 fill", None),
        ("file,y,Event\ntable0.csv,-42,500", "names no event of"),
        ("file,y,time\ntable0.csv,-42,0900", "Times must be seconds, or dates"),
    ],
)
def test_a_logbook_gives_the_position_or_names_its_fault(tmp_path, text, message):
    paths = tables_of(tmp_path, {"event": [0], "PAr20": [0.0]})
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(CdmsError, match=message) if message else nullcontext():
        assert cdms.read_table(paths, labels=tmp_path / "labels.csv")["y"].tolist() == [-42]


@pytest.mark.parametrize("name", ["X position (mm)", "x_pos", "x / mm", "source_x_mm", "PosX", "x in cm"])
def test_a_second_coordinate_under_another_name_is_not_passed_over(name):
    labels = pd.DataFrame({"file": ["a", "b"], "y": [0, 1], "x-ray (keV)": [6, 14], "max": [1, 2], "x_pred": [1, 2]})
    assert list(Labels(labels).values) == ["y"]
    with pytest.raises(CdmsError, match="looks like a coordinate"):
        Labels(labels.assign(**{name: [3, 4]}))


def test_raw_files_are_labelled_by_series(traces, tmp_path):
    path = tmp_path / "51230216_125838_F0002.mid"
    path.write_bytes(samples.revd_file(traces[:3], trigger_types=[1, 3, 6]))
    table = cdms.extract(path, labels=pd.DataFrame({"series": [51230216125838], "y": [-4]}), amplitudes=False)
    np.testing.assert_array_equal(table["y"], [-4, np.nan, np.nan])
    assert table["flags"].tolist()[1:] == ["random_trigger", "test_signal"]


def test_labels_as_macs_and_spreadsheets_save_them(tmp_path):
    pd.DataFrame({"event": [0]}).to_csv(path := tmp_path / "r\u00fcn.csv", index=False)
    labels = pd.DataFrame({"file": ["ru\u0308n.csv"], "y": [3.0], "time": [None]})
    assert cdms.read_table(path, labels=labels).to_dict("list") == {"event": [0], "y": [3]}
    with pytest.raises(CdmsError, match=r"45399\.375, which looks like a spreadsheet's count of days"):
        cdms.read_table(path, labels=labels.assign(time=45399.375))


def test_a_column_position_is_millimetres_unless_it_may_be_something_else(files):
    paths = list(files)[:3]
    labels = pd.DataFrame({"file": map(str, paths), "Position": [0, -4, -10], "x-ray": "Am", "slit_mm": 1})
    assert cdms.read_table(paths, labels=labels)["y"].unique().tolist() == [0, -4, -10]
    with pytest.raises(CdmsError, match="has both position and source_y_mm"):
        cdms.read_table(paths, labels=labels.assign(source_y_mm=[5, 6, 7]))
    with pytest.raises(CdmsError, match="looks like a running number"):
        cdms.read_table(paths, labels=labels.assign(Position=[1, 3, 2]))


def test_a_column_file_may_be_the_index_too(files, ridge_run):
    table = cdms.read_table(files).set_index("file", drop=False)
    labels = pd.DataFrame({"file": map(str, files), "y": files.values()})
    assert cdms.select(table, labels=labels)["y"].nunique() == len(files)
    assert cdms.load(ridge_run).predict(table)["y_pred"].notna().all()


def test_a_title_may_stand_above_other_names_for_the_columns(tmp_path):
    pd.DataFrame({"PAr20": [0.0], "event": [0]}).to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "labels.csv").write_text("Scan along y\nFilename,Position,Time (s)\na.csv,-42,1700000000\n")
    assert cdms.read_table(tmp_path / "a.csv", labels=tmp_path / "labels.csv")["y"].tolist() == [-42]


def test_a_coordinate_in_another_unit_is_not_passed_over(table, files):
    labels = pd.DataFrame({"file": list(map(str, files)), "x": 0.0, "y (cm)": np.divide(list(files.values()), 10)})
    with pytest.raises(CdmsError, match=r"y \(cm\) looks like a coordinate"):
        cdms.read_table(files, labels=labels)
    with pytest.raises(CdmsError, match="x_mm looks like a coordinate"):
        cdms.train(table.assign(x_mm=table["y"]), model="ols")
