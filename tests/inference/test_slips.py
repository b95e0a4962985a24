import numpy as np
import pandas as pd
import pytest

import cdms_jax as cdms
from cdms_jax.features import amplitude_names, template_count
from cdms_jax.inference import clocks
from cdms_jax.selection.clocks import Clocks, shifted
from cdms_jax.table.record import Record
from tests.selection.planted import US, delayed, events_at, source_scan

CLEAN = source_scan()
SLIPPED = delayed(delayed(CLEAN, "C", 4.8, slice(260, 400)), "A", 4.8, slice(900, 1000))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return cdms.load(cdms.train(SLIPPED, model="ridge").save(tmp_path_factory.mktemp("slips") / "run"))


def anywhere(count, seed=1):
    """An unlabelled run, and its true positions."""
    random = np.random.default_rng(seed)
    table = events_at(random.uniform(-42, 0, count), random)
    return table, table.pop("y")


def rmse(predicted, true):
    return np.sqrt(((predicted["y_pred"] - true) ** 2).mean())


def test_the_training_table_gets_its_training_predictions(run):
    for table in (SLIPPED, cdms.select(SLIPPED), SLIPPED.sample(frac=1, random_state=0)):
        predicted = run.predict(table).sort_index()
        np.testing.assert_allclose(predicted[["y_pred", "y_sigma"]], run.predictions[["y_pred", "y_sigma"]], atol=1e-4)


@pytest.mark.parametrize("kind", ["source", "anywhere"])
def test_planted_slips_cost_under_five_per_cent(run, kind):
    table, true = anywhere(1200)
    if kind == "source":
        true = pd.Series(-20.0, table.index)
        table = events_at(true.to_numpy(), np.random.default_rng(2)).drop(columns="y")
    slipped = delayed(delayed(table, "A", 4.8, slice(300, None)), "F", -6.4, slice(800, None))
    steady = rmse(run.predict(table), true)
    assert rmse(run.predict(slipped), true) < 1.05 * steady
    assert rmse(run.predict(slipped, align_clocks=False), true) > 1.3 * steady


def test_a_long_input_is_aligned_window_by_window(run, monkeypatch):
    monkeypatch.setattr(clocks, "_WINDOW_VALUES", 25 * 3200)
    table, _ = anywhere(10_000)
    planted = np.zeros(len(table))
    for first in (1000, 3100, 3495, 5500, 6410, 9000):  # the first windows end at the rows 3500 and 6500
        planted[first:] += 6.4
    slipped = delayed(table, "D", planted, slice(None))
    watch = clocks.ClockWatch(run.predictor.slips, Record())
    for start in range(0, len(table), 500):
        watch.add(slipped[start : start + 500])
    correction = watch.finish()
    found = correction.applied(slipped, np.arange(len(table)))["PDshift"] / US
    assert (np.abs(found - planted) < 1).mean() > 0.998
    assert len(correction.first_rows) < 20


def test_error_bars_allow_for_a_slip_that_cannot_be_seen(run):
    table, _ = anywhere(300)
    sure = run.predict(table)["y_sigma"]
    (allowance,) = run.predictor.slips.sigma_mm
    # A slip of 4.8 µs moves a position by a few mm at most, and a fifth of the events had one.
    assert 0.1 < allowance < 2
    for unsure in (table[:20], table.drop(columns="event")):
        np.testing.assert_allclose(run.predict(unsure)["y_sigma"], np.hypot(sure[: len(unsure)], allowance))


def test_a_scan_without_slips_gives_the_same_model():
    table, _ = anywhere(20)
    aligned, plain = (cdms.train(CLEAN, model="ridge", align_clocks=on).predict(table) for on in (True, False))
    pd.testing.assert_frame_equal(aligned, plain)


def test_the_command_can_leave_slips_in(run, cli):
    run.save("run")
    cdms.write_table(SLIPPED, "scan.parquet")
    cli("predict", "run", "scan.parquet", "-o", "in.csv", "align_clocks=false")
    moved = np.abs(pd.read_csv("in.csv")["y_pred"] - run.predictions["y_pred"]) > 0.05
    assert moved.sum() == 240
    cli("predict", "run", "scan.parquet", "-o", "out.csv", "align_clocks=3", fails="true or false")


def test_aligned_amplitudes_are_those_of_the_traces_without_the_slip(table, traces):
    late = traces.copy()
    late[:, 1] = np.roll(traces[:, 1], 6, axis=1)
    steady, slipped = (cdms.extract(one, calibration=table) for one in (traces, late))
    shifts = np.outer(np.ones(len(traces)), [0, 4.8 * US, 0, 0, 0])
    aligned = shifted(slipped, Clocks.of(slipped), shifts, Record.of(table))
    names = list(amplitude_names("ABCDF", template_count(table.columns)))
    for columns in (names, ["fit_delay"], ["PBr50", "PBdelay"]):
        left, before = ((one[columns] - steady[columns]).abs().mean(axis=None) for one in (aligned, slipped))
        assert left < 0.1 * before, columns
