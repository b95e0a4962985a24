"""A large table is fitted in float32 and let go of, and gives the answers of a small one."""

import gc
import weakref

import numpy as np
import pytest

import cdms_jax as cdms
from cdms_jax.evaluation import dataset
from cdms_jax.evaluation.settings import TrainSettings
from cdms_jax.workflows.scan import open_scan
from cdms_jax.workflows.train import material_of


@pytest.mark.parametrize("model", ["ols", "blend"])
def test_single_precision_changes_no_position(scan, model, monkeypatch):
    double = cdms.train(scan, model=model).predictions
    monkeypatch.setattr(dataset, "_MOST_DOUBLES", 0)
    assert dataset.prepare(scan, "timing").x.dtype == np.float32
    single = cdms.train(scan, model=model).predictions
    assert single["y_pred"].to_numpy() == pytest.approx(double["y_pred"].to_numpy(), abs=1e-3)


def test_other_columns_keep_their_precision(scan, monkeypatch):
    monkeypatch.setattr(dataset, "_MOST_DOUBLES", 0)
    table = scan.assign(clock=1.7e9 + scan["Row"])
    assert (dataset.prepare(table, ("PBr20", "clock")).x[:, 1] == table["clock"]).all()


def test_training_does_not_hold_the_table(scan, tmp_path):
    cdms.write_table(scan, tmp_path / "scan.parquet")
    opened = open_scan(tmp_path / "scan.parquet")
    values = opened.table["PBr20"].to_numpy()
    while isinstance(values.base, np.ndarray):
        values = values.base
    memory = weakref.ref(values)
    material = material_of(opened, TrainSettings())
    del opened, values
    gc.collect()
    assert memory() is None
    assert len(material.labels) == len(scan)
