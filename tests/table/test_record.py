"""What prediction needs to know of a table survives pandas, or the table is refused."""

import h5py
import numpy as np
import pandas as pd
import pytest

import cdms_jax as cdms
from cdms_jax import CdmsError
from cdms_jax.table import record

WIRING = [4, 0, 2, 1, 3]


@pytest.fixture(scope="module")
def unusual(simulated_file):
    """Traces wired in another order, their table with another filter, and their labels."""
    with h5py.File(simulated_file) as file:
        raw = file["traces"][:][:, np.argsort(WIRING)]
        labels = pd.DataFrame({"event": np.arange(len(raw)), "y": file["y"][:]})
    return raw, cdms.extract(raw, channels="ABCDF", detector={"inputs": WIRING}, pulses={"lowpass_hz": 30e3}), labels


def through_a_new_process(table, path):
    getattr(table, f"to_{path.suffix[1:]}")(path)
    record._parts.clear()
    return getattr(pd, f"read_{path.suffix[1:]}")(path)


WORK = {
    "merge": lambda table, labels, folder: table.merge(labels, on="event"),
    "join": lambda table, labels, folder: table.join(labels["y"]),
    "concat_columns": lambda table, labels, folder: pd.concat([table, labels["y"]], axis=1),
    "concat_rows": lambda table, labels, folder: pd.concat(
        [table[:99].assign(y=labels["y"]), table[99:].merge(labels)]
    ),
    "to_csv": lambda table, labels, folder: through_a_new_process(table.merge(labels), folder / "a.csv"),
    "to_parquet": lambda table, labels, folder: through_a_new_process(table.merge(labels), folder / "a.parquet"),
}


@pytest.mark.parametrize("work", WORK)
def test_a_model_measures_raw_traces_as_its_table_was(unusual, work, tmp_path):
    raw, table, labels = unusual
    run = cdms.train(WORK[work](table.copy(), labels, tmp_path), model="ols", split={"inner_folds": 0})
    predicted = run.predict(raw)
    assert (predicted["flags"] == "").all()
    np.testing.assert_allclose(predicted["y_pred"], run.predictions["y_pred"], atol=1e-4)


def test_templates_survive_a_merge_and_their_loss_is_refused(unusual, tmp_path):
    raw, table, labels = unusual
    settings = {"model": "ols", "features": "full", "split": {"inner_folds": 0}}
    cdms.write_table(record.Record.of(table).attach(table).merge(labels), tmp_path / "merged.csv")
    record._parts.clear()
    run = cdms.train(tmp_path / "merged.csv", **settings)
    np.testing.assert_allclose(run.predict(raw)["y_pred"], run.predictions["y_pred"], atol=1e-4)
    lost = through_a_new_process(table.merge(labels), tmp_path / "a.csv")
    with pytest.raises(CdmsError, match="templates it does not have"):
        cdms.train(lost, **settings).predict(raw)


@pytest.mark.parametrize("beside", ["another table's record", "nothing"])
def test_a_csv_is_no_calibration_without_its_own_record(unusual, table, tmp_path, beside):
    raw, other, _ = unusual
    cdms.write_table(table[:0], tmp_path / "a.csv")
    assert cdms.calibration_of(tmp_path / "a.csv").channels == tuple("ABCDF")
    other.to_csv(tmp_path / "a.csv", index=False)
    if beside == "nothing":
        (tmp_path / "a.csv.cdms.json").unlink()
    record._parts.clear()
    with pytest.raises(CdmsError, match=r"a\.csv: has lost the templates .* \.cdms\.json"):
        cdms.extract(raw[:2], calibration=tmp_path / "a.csv")


def test_a_csv_keeps_its_record_behind_a_link_and_against_a_slower_writer(unusual, table, tmp_path):
    path = tmp_path / "store" / "a.csv"
    (tmp_path / "link.csv").symlink_to(path)

    def slower():
        yield unusual[1]
        cdms.write_table(table, tmp_path / "link.csv")

    with pytest.raises(CdmsError, match="already exists"):
        cdms.write_table(slower(), path)
    for name in (path, tmp_path / "link.csv"):
        record._parts.clear()
        np.testing.assert_array_equal(cdms.calibration_of(name).template, cdms.calibration_of(table).template)


def test_tables_with_different_filters_are_not_joined(unusual, table, ridge_run):
    joined = pd.concat([table, unusual[1].merge(unusual[2])])
    for use in (cdms.train, cdms.select, cdms.load(ridge_run).predict):
        with pytest.raises(CdmsError, match="low-pass filter"):
            use(joined)


def test_events_that_are_there_twice_count_once(table):
    once, twice = (cdms.train(one, model="ols") for one in (table, pd.concat([table, table[::2]])))
    assert twice.metrics["rows_left_out"] == {"repeated": 390}
    assert twice.metrics["rmse_mm"] == once.metrics["rmse_mm"]
    with pytest.raises(CdmsError, match="twice under different positions"):
        cdms.train(pd.concat([table, table[:60].assign(y=5.0)]), model="ols")


@pytest.mark.parametrize(
    "text", ['{"format_version": 1, "extraction": {}}', "[1]", '{"format_version": 1, "extraction": 3}', "{"]
)
def test_a_damaged_record_is_named(table, tmp_path, text):
    table.drop(columns="measured_with").to_csv(tmp_path / "a.csv")
    (tmp_path / "a.csv.cdms.json").write_text(text)
    with pytest.raises(CdmsError, match=r"a\.csv: "):
        cdms.read_table(tmp_path / "a.csv")


def test_row_numbers_under_the_name_x_are_pointed_out_and_never_dropped(table, ridge_run):
    numbered = table.assign(X=table.index + 1)
    with pytest.raises(CdmsError, match="counts up by one"):
        cdms.train(numbered, model="ols")
    predicted = cdms.load(ridge_run).predict(numbered)
    assert predicted["x"].tolist() == numbered["X"].tolist()
    assert predicted["y_pred"].equals(cdms.load(ridge_run).predict(table)["y_pred"])
