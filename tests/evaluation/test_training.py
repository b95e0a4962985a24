import jax
import numpy as np
import pandas as pd
import pytest

import cdms_jax as cdms
from cdms_jax import CdmsError
from cdms_jax.io.published import HELD_OUT_MM
from cdms_jax.models import takes_trainer
from tests import samples

LINE = samples.linear_table()
OWN = {"features": samples.own_features(LINE), "model": "ols"}


def held_out(run):
    return [one["position_mm"][0] for one in run.metrics["positions"] if one["held_out"]]


@pytest.mark.parametrize(
    "model",
    ["blend", "ols", {"name": "lasso", "pca": 0.99}, "pruned", "sinh", "dnn2", {"name": "symbolic", "generations": 2}],
    ids=str,
)
def test_held_out_labels_and_features_change_no_fitted_parameter(table, model):
    if "symbolic" in str(model):
        pytest.importorskip("pyoperon")
    held, changed = table["y"].isin(HELD_OUT_MM), table.copy()
    times = table.filter(regex=r"P.[rf]\d+").columns
    changed.loc[held, times] = 3 * table.loc[held, times].to_numpy()[::-1]
    changed.loc[held, "y"] = table.loc[held, "y"].map(dict(zip(HELD_OUT_MM, (30.0, -80.0, -5.0), strict=True)))
    trainer = {"epochs": 5} if takes_trainer(model) else {}
    first, second = (
        cdms.train(one, model=model, seeds=2, trainer=trainer, split={"positions_mm": positions, "inner_folds": 3})
        for one, positions in ((table, HELD_OUT_MM), (changed, (30, -80, -5)))
    )
    fitted = [
        (
            run.predictor.params,
            run.predictor.sigma_scale,
            run.predictor.likeness._replace(region=None),
            run.metrics["inner_rmse_mm"],
        )
        for run in (first, second)
    ]
    jax.tree.map(np.testing.assert_array_equal, *fitted)
    assert first.metrics["rmse_mm"]["held_out"] != second.metrics["rmse_mm"]["held_out"]


def test_default_held_out_positions(table):
    assert held_out(cdms.train(table.astype({"y": "float32"}), model="ols")) == sorted(HELD_OUT_MM)
    assert held_out(cdms.train(LINE, **OWN)) == [-30, -12]
    assert held_out(cdms.train(table.astype({"y": "float32"}), model="ols", split={"positions_mm": [-9.988]})) == [
        -9.988
    ]


def test_metrics_are_those_of_the_predictions(table):
    run = cdms.train(table, model="ridge")
    rows, rmse = run.predictions, run.metrics["rmse_mm"]
    squares = ((rows["y_pred"] - rows["y"]) ** 2).groupby(rows["split"]).mean()
    assert squares["held_out"] == pytest.approx(rmse["held_out"][0] ** 2)
    assert squares["learning"] == pytest.approx(0.8 * rmse["train"][0] ** 2 + 0.2 * rmse["validation"][0] ** 2)


def test_leave_one_out_is_each_position_held_out_in_turn():
    run = cdms.train(LINE, **OWN, split="leave_one_out", seeds=2)
    for position in (-42.0, -18.0):
        single, rows = (cdms.train(LINE, **OWN, split={"positions_mm": [position]}, seeds=2), LINE["y"] == position)
        np.testing.assert_allclose(
            *(one.predictions.loc[rows, ["y_pred", "y_sigma"]] for one in (run, single)), atol=1e-9
        )
    assert [one["extrapolation"] for one in run.metrics["positions"]] == [True, *[False] * 6, True]
    assert len(run.metrics["model_saw_mm"]) == 8


def test_refit_keeps_the_evaluation_and_saves_a_model_of_all_positions(table, tmp_path):
    plain, refitted = (cdms.train(table, model="ridge", refit=refit) for refit in (False, True))
    for part, values in plain.metrics["rmse_mm"].items():  # the sums are added up in another order
        assert refitted.metrics["rmse_mm"][part] == pytest.approx(values, rel=1e-10)
    everything = cdms.train(table, model="ridge", split={"positions_mm": []})
    np.testing.assert_allclose(refitted.predict(table)["y_pred"], everything.predictions["y_pred"], atol=1e-9)
    assert "saved model saw all positions" in (refitted.save(tmp_path / "run") / "report.html").read_text()


def test_error_bars_include_run_offsets_that_validation_cannot_see():
    table = samples.linear_table(40, 50, features=60, noise=1.0)
    names = samples.own_features(table)
    table[names] += np.repeat(np.random.default_rng(1).normal(0, 2, (40, 60)), 50, axis=0)
    honest, naive = (
        cdms.train(table, model="ols", features=names, split={"name": "leave_one_out", "inner_folds": folds}).metrics
        for folds in (13, 0)
    )
    assert honest["held_out_within_sigma"]["1"] == pytest.approx(0.68, abs=0.08)
    assert naive["held_out_within_sigma"]["1"] < 0.5


def test_an_event_unlike_training_is_flagged():
    run, odd = cdms.train(LINE, **OWN), LINE[:3].copy()
    odd.loc[1, "f2"] += 5
    assert run.predict(odd)["flags"].tolist() == ["", "unlike_training", ""]


def test_three_coordinates_and_a_radius():
    random = np.random.default_rng(0)
    points = np.repeat(random.uniform(-30, 30, (30, 3)), 30, axis=0)
    table = samples.linear_table(30, 30, 3).assign(x=points[:, 0], y=points[:, 1], z=points[:, 2])
    table[["f0", "f1", "f2"]] = points @ random.normal(size=(3, 3)) + random.normal(0, 0.01, points.shape)
    table["f3"] = np.hypot(table["x"], table["y"])
    for model in ("lasso", "blend"):
        run = cdms.train(table, model=model, features=["f0", "f1", "f2"], split={"inner_folds": 2})
        assert run.predictor.targets == ("x", "y", "z")
        assert run.metrics["rmse_mm"]["held_out"][0] < 0.5
    radial = cdms.train(table, model="ols", features=["f0", "f3"], target="radius")
    np.testing.assert_allclose(radial.predict(table)["radius_pred"], table["f3"], atol=1e-8)


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda table: table[table["y"] == 0], {}, "only one source position"),
        (lambda table: table[table["y"] > -5], {}, "needs three"),
        (lambda table: table.drop(columns="y"), {}, "no column y"),
        (lambda table: table.assign(y=np.nan), {}, "no usable row"),
        (lambda table: table[["y"]], {}, "no pulse columns"),
        (lambda table: table, {"split": {"positions_mm": [-7]}}, "no events at the held-out position -7"),
        (lambda table: table, {"features": ["y", "PCr20"]}, "cannot be one of the features"),
        (lambda table: table, {"features": ["PCr20", "PCWKr20"]}, "names a column twice"),
        (lambda table: table, {"features": "timeing"}, "Did you mean timing"),
        (lambda table: table, {"model": {"name": "ridge", "alpah": 1}}, r"Did you mean model\.alpha"),
        (lambda table: table, {"model": {"name": "mlp", "dropout": 1.0}}, r"model\.dropout must be"),
        (lambda table: table, {"seeds": 0}, "seeds must be"),
        (lambda table: table, {"seeds": 2.5}, "whole number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_mistake_gets_its_own_message(table, change, settings, message):
    with pytest.raises(CdmsError, match=message):
        cdms.train(change(table), **{"model": "ols"} | settings)


def test_the_radius_of_a_slanted_line_has_an_honest_error_bar():
    table = samples.linear_table(each=200, features=1, noise=1.0)
    table = table.assign(y=0.6 * table["y"] - 6, x=-0.8 * table["y"] + 8)
    rows = cdms.train(table, model="ols", features=["f0"], refit=True).predict(table)
    pulls = (rows["radius_pred"] - np.hypot(rows["x"], rows["y"])) / rows["radius_sigma"]
    assert pulls.std() == pytest.approx(1, abs=0.1)


def test_a_runs_own_predictions_flag_an_event_far_outside_the_scan():
    table = samples.linear_table(features=1)
    table.loc[5, "f0"] *= 2
    predictions = cdms.train(table, model="ols", features=["f0"]).predictions
    assert predictions["flags"][predictions["flags"] != ""].to_dict() == {5: "outside_scan"}


def test_a_model_with_its_own_columns_says_that_it_ignores_features(table, caplog):
    assert cdms.train(table, model="sinh", features=["PDr50"]).settings["features"] == "auto"
    assert "features has no effect on model=sinh, which reads PCr20" in caplog.text


@pytest.mark.parametrize("kind", ["int64", "category", "object", "str"])
def test_test_signals_are_left_out_whatever_their_columns_type(kind):
    table = samples.linear_table()
    table["trigger_type"] = pd.Series(np.where(table.index < 20, 6, 1)).astype(kind)
    assert (cdms.train(table, model="ols", features=["f0"]).predictions["flags"] == "test_signal").sum() == 20
