"""A large table is fitted in float32 and let go of, and gives the answers of a small one."""

import functools
import gc
import weakref

import numpy as np
import pytest

import cdms_jax as cdms
from cdms_jax import runtime
from cdms_jax.evaluation import dataset, splits
from cdms_jax.evaluation.settings import TrainSettings
from cdms_jax.models import sums
from cdms_jax.workflows.scan import open_scan
from cdms_jax.workflows.train import material_of
from tests import samples


@pytest.mark.parametrize("model", ["ols", "blend"])
def test_single_precision_changes_no_position(scan, model, monkeypatch):
    double = cdms.train(scan, model=model).predictions
    monkeypatch.setattr(dataset, "_MOST_DOUBLES", 0)
    assert dataset.prepare(scan, "timing").x.dtype == np.float32
    single = cdms.train(scan, model=model).predictions
    assert single["y_pred"].to_numpy() == pytest.approx(double["y_pred"].to_numpy(), abs=1e-3)


@pytest.mark.parametrize("path", ["", "1"], ids=["cpu", "accelerator"])
@pytest.mark.parametrize("events_a_pattern", [1e9, 8, 0.1], ids=["alone", "some", "eight"])
def test_seeds_in_bundles_get_the_moments_of_their_own_events(events_a_pattern, path, monkeypatch):
    monkeypatch.setattr(sums, "_EVENTS_A_PATTERN", events_a_pattern)
    monkeypatch.setenv(runtime.ACCELERATOR_PATH, path)
    monkeypatch.setattr(sums, "sums_kernel", functools.cache(sums.sums_kernel.__wrapped__))
    table = samples.linear_table().drop(index=range(90, 130))
    jobs = [splits.Job(frozenset(hidden), seed) for seed in range(11) for hidden in ({0}, {0, 1}, {0, 4, 6})]
    data = splits.training_data(dataset.prepare(table, tuple(samples.own_features(table))), jobs, splits.Split())
    for split, gram in enumerate(np.asarray(data.moments.gram)):
        own = data.x[data.train_events(split)]
        assert data.moments.count[split] == len(own)
        np.testing.assert_allclose(data.moments.mean[split], own.mean(axis=0), rtol=1e-12)
        np.testing.assert_allclose(gram, np.corrcoef(own.T), rtol=1e-12)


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
