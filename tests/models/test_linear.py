import numpy as np
import pytest
import statsmodels.api as sm
from scipy.optimize import curve_fit
from sklearn import decomposition, linear_model, pipeline, preprocessing

import cdms_jax as cdms
from cdms_jax.evaluation import splits
from cdms_jax.evaluation.dataset import prepare
from cdms_jax.evaluation.metrics import median
from cdms_jax.models.linear import lasso
from cdms_jax.models.linear.base import path_kernel
from cdms_jax.models.linear.pruned import Pruned, p_values
from cdms_jax.models.linear.ridge import Ols
from scripts.benchmarks import peers
from tests import samples

QUICK = {"inner_folds": 0}


def first_split(table, features):
    dataset = prepare(table, features)
    return splits.training_data(
        dataset, [splits.Job(splits.outer_folds(dataset, splits.Split())[0], 0)], splits.Split()
    )


@pytest.mark.parametrize(
    ("model", "features", "expected"),
    [
        ("ols", "reduced", (1.417, 2.000)),
        ("ridge", "reduced", (1.417, 1.973)),
        ("lasso", "reduced", (1.421, 1.887)),
        ("ols", "timing", (1.179, 1.293)),
        ("ridge", "timing", (1.177, 1.287)),
        ("lasso", "timing", (1.215, 1.321)),
        ({"name": "ols", "pca": 0.999}, "timing", (1.260, 1.359)),
        ("pruned", "timing", (1.24, 1.32)),
    ],
)
def test_medians_on_the_real_scan_are_the_reference_values(scan, model, features, expected):
    rmse = cdms.train(scan, model=model, features=features, seeds=50, split=QUICK, align_clocks=False).metrics[
        "rmse_mm"
    ]
    assert (median(rmse["validation"]), median(rmse["held_out"])) == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("features", ["reduced", "timing", "full"])
@pytest.mark.parametrize(
    ("model", "steps"),
    [
        ("ols", [linear_model.LinearRegression(tol=1e-12)]),
        ("ridge", [linear_model.Ridge(1.0)]),
        ("lasso", [linear_model.LassoLars(1e-4, max_iter=5000)]),
        ({"name": "ridge", "pca": 0.999}, [decomposition.PCA(0.999, svd_solver="full"), linear_model.Ridge(1.0)]),
    ],
    ids=["ols", "ridge", "lasso", "pca"],
)
def test_predictions_on_one_split_are_scikit_learns(scan, model, steps, features):
    data, run = (
        first_split(scan, features),
        cdms.train(scan, model=model, features=features, split=QUICK, align_clocks=False),
    )
    theirs = pipeline.make_pipeline(preprocessing.StandardScaler(), *steps).fit(
        data.x[data.train_events(0)], data.y[data.train_events(0), 0] / 41.9
    )
    np.testing.assert_allclose(run.predictions["y_pred"], 41.9 * theirs.predict(data.x), atol=1e-4, rtol=0)
    if model == "lasso":
        np.testing.assert_array_equal(run.predictor.params["weights"][0, :, 0] == 0, np.abs(theirs[-1].coef_) < 1e-15)


def test_the_whole_lasso_path_is_that_of_lars(scan):
    data, alphas = first_split(scan, "timing"), np.logspace(-6, 0, 20)
    theirs = peers.linear_paths(data.x[data.train_events(0)], data.y[data.train_events(0), 0], [], alphas)[1:]
    np.testing.assert_allclose(lasso.Lasso().path(data.moments, alphas).weights[0, :, :, 0], theirs, atol=1e-4)


@pytest.mark.parametrize("model", ["ols", "ridge", "lasso", "pruned", "blend"])
def test_constant_and_duplicated_columns_do_no_harm(model):
    table = samples.linear_table(12, 100, 4)
    awkward = table.assign(f5=0.1, f6=table["f0"], f7=2 * table["f1"] - table["f2"] + 1e6)
    plain, run = (
        cdms.train(one, model=model, features=samples.own_features(one), split=QUICK) for one in (table, awkward)
    )
    assert run.metrics["rmse_mm"]["held_out"][0] == pytest.approx(
        plain.metrics["rmse_mm"]["held_out"][0], rel=0.3 if model == "pruned" else 0.1
    )
    if model == "ols":
        np.testing.assert_allclose(run.predictions["y_pred"], plain.predictions["y_pred"], atol=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_the_lasso_meets_its_optimality_conditions_on_hard_problems(seed):
    """More features than events for odd seeds, and always a duplicate."""
    table = samples.linear_table(each=5 if seed % 2 else 40, features=30, noise=10.0 ** -(seed // 2), seed=seed)
    table["f29"] = table["f3"]
    moments, alphas = (first_split(table, tuple(samples.own_features(table))).moments, np.array([1e-1, 1e-3, 1e-5]))
    for alpha, weights in zip(41.9 * alphas, lasso.Lasso().path(moments, alphas).weights[0, :, :, 0], strict=True):
        slope = moments.cross[0, :, 0] - np.asarray(moments.gram)[0] @ weights
        assert np.abs(slope).max() <= alpha * (1 + 1e-4)
        np.testing.assert_allclose(slope[weights != 0], alpha * np.sign(weights[weights != 0]), rtol=1e-4)


def test_an_unconverged_lasso_is_an_error(table, monkeypatch):
    monkeypatch.setattr(lasso, "_STEPS_A_FEATURE", 0.1)
    path_kernel.cache_clear()
    with pytest.raises(cdms.CdmsError, match="did not converge"):
        cdms.train(table, model="lasso")
    path_kernel.cache_clear()


def test_planted_weights_come_back():
    table = samples.linear_table(noise=5.0)
    table["f0"] = (table["y"] - 3 * table["f1"] + 7) / 2
    moments = first_split(table, ("f0", "f1", "f2")).moments
    np.testing.assert_allclose(Ols().path(moments, [0.0]).weights[0, 0, :, 0] / moments.scale[0], [2, 3, 0], atol=1e-9)


def test_vif_pruning_and_t_tests_are_those_of_statsmodels(scan):
    data = first_split(scan, "timing")
    x, y, pruning = data.x[data.train_events(0)], data.y[data.train_events(0), 0], Pruned().prune(data.moments)
    kept = peers.vif_pruning(x)
    assert np.flatnonzero(pruning.kept[0]).tolist() == kept
    theirs = sm.OLS(y, sm.add_constant(1e6 * x[:, kept])).fit()
    np.testing.assert_allclose(p_values(pruning)[0, kept, 0], theirs.pvalues[1:], atol=1e-7)


@pytest.mark.parametrize(
    ("model", "expected"), [({"column": "PCr20"}, 2.125), ({"column": "Cr30", "minus": "Ar30"}, 2.332)]
)
def test_the_sinh_gives_the_reference_values(scan, model, expected):
    assert cdms.train(scan, model={"name": "sinh", **model}, align_clocks=False).metrics["rmse_mm"][
        "held_out"
    ] == pytest.approx([expected], abs=0.002)


def test_the_sinh_is_scipys_fit():
    table = samples.linear_table()
    table["f0"] = np.arcsinh((table["y"] + 20) / 6) / 0.05 + 3 + table["f1"] % 0.5
    run = cdms.train(table, model={"name": "sinh", "column": "f0"}, split={"positions_mm": []})
    theirs, _ = curve_fit(
        lambda t, a, b, c, d: a * np.sinh(b * (t - c)) + d, table["f0"], table["y"], (6, 0.05, 3, -20)
    )
    np.testing.assert_allclose([run.predictor.params[name].item() for name in "abcd"], theirs, rtol=1e-4)
