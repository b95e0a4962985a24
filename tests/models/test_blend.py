import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, DotProduct

import cdms_jax as cdms
from cdms_jax.evaluation.metrics import median
from cdms_jax.models.blend import curves, posterior
from scripts.studies import default_model
from tests import samples

EACH = {"name": "leave_one_out", "inner_folds": 0}


def curved_table(seed):
    """Features that bend with position, and an offset for each run."""
    random = np.random.default_rng(seed)
    y = np.repeat(np.linspace(-42, 0, 12), 100)
    u = y / 21 + 1
    x = np.stack([np.tanh(2 * u), u**2, np.exp(u)], axis=1) @ random.normal(size=(3, 4)) * 12
    x += random.normal(size=x.shape) + np.repeat(random.normal(0, 0.3, (12, 4)), 100, axis=0)
    return pd.DataFrame(x, columns=["f0", "f1", "f2", "f3"]).assign(y=y)


def errors(table, **settings):
    runs = (
        cdms.train(table, model=name, features=samples.own_features(table), **settings) for name in ("blend", "ols")
    )
    return [median(run.metrics["rmse_mm"]["held_out"]) for run in runs]


def predictions(table):
    return cdms.train(table, features=samples.own_features(table), split=EACH).predictions


def test_the_curve_and_its_offsets_are_scikit_learns():
    random = np.random.default_rng(0)
    positions = random.uniform(-1, 1, (9, 2))
    means = random.normal(size=(9, 3))
    points = random.uniform(-1, 1, (4, 2))
    present = np.arange(9) != 4
    centre = means[present].mean(axis=0)

    def theirs(rows, where):
        process = GaussianProcessRegressor(RBF(0.7) + DotProduct(0), alpha=0.1, optimizer=None)
        with np.errstate(divide="ignore"):
            return process.fit(positions[rows], means[rows] - centre).predict(where) + centre

    smoothness = curves.Smoothness(jnp.array(0.7), jnp.array(0.1))
    curve = curves.fit_curve(smoothness, jnp.array(positions), jnp.array(means), jnp.array(present, float))
    value, slope = curve.at(jnp.array(points))
    moved = theirs(present, points + np.array([0, 1e-6]))
    offsets = np.vstack(
        [means[run] - theirs(present & (np.arange(9) != run), positions[[run]]) for run in np.flatnonzero(present)]
    )
    np.testing.assert_allclose(value, theirs(present, points), atol=1e-4)
    np.testing.assert_allclose(slope[:, 1], (moved - theirs(present, points)) / 1e-6, atol=1e-3)
    np.testing.assert_allclose(curve.offsets(), offsets.T @ offsets / 8, atol=1e-3)


def test_the_written_out_inverse_is_numpys():
    halves = np.random.default_rng(0).normal(size=(5, 3, 6))
    matrices = halves @ halves.transpose(0, 2, 1)
    inverse, log_determinant = posterior.small_inverse([list(row) for row in jnp.array(matrices.transpose(1, 2, 0))])
    np.testing.assert_allclose(np.transpose(inverse, (2, 0, 1)), np.linalg.inv(matrices), atol=1e-4)
    np.testing.assert_allclose(log_determinant, np.linalg.slogdet(matrices)[1], atol=1e-4)


def test_it_beats_ols_on_curved_features():
    blend, ols = np.mean([errors(curved_table(seed), split=EACH) for seed in range(4)], axis=0)
    assert blend < 0.7 * ols


@pytest.mark.parametrize("noise", [1.0, 0.1])
def test_it_matches_ols_where_ols_is_right(noise):
    blend, ols = errors(samples.linear_table(12, 100, 4, noise=noise), split=EACH)
    assert blend < 1.05 * ols


def test_it_beats_ols_on_a_simulated_scan():
    assert default_model.error_ratio(samples.simulated(**samples.LINE_SCAN)) < 1


@pytest.mark.parametrize("stretch", [0.02, 8.0])
def test_the_extent_and_the_units_do_not_matter(stretch):
    table = curved_table(0)
    changed = table.assign(y=stretch * table["y"] + 30, f1=1e-7 * table["f1"], f2=table["f2"] + 1e4)
    np.testing.assert_allclose((predictions(changed)["y_pred"] - 30) / stretch, predictions(table)["y_pred"], atol=0.01)


def test_background_in_the_scan_costs_little():
    table = curved_table(1)
    random = np.random.default_rng(0)
    strangers = random.random(len(table)) < 0.08
    mixed = table.copy()
    mixed.iloc[strangers, :4] = table.iloc[random.permutation(len(table))[strangers], :4].to_numpy()
    clean, with_background = ((predictions(one)["y_pred"] - table["y"])[~strangers].std() for one in (table, mixed))
    assert with_background < 1.25 * clean


def test_one_corrupt_value_does_not_move_the_other_events():
    table = curved_table(1)
    corrupt = table.copy()
    corrupt.loc[450, "f2"] = 1e9
    clean, spoilt = (predictions(one)["y_pred"].drop(450) for one in (table, corrupt))
    np.testing.assert_allclose(spoilt, clean, atol=0.1)


def test_it_copes_with_three_positions_and_with_a_position_for_every_event():
    blend, ols = errors(samples.linear_table(3, noise=1.0))
    assert blend < 1.2 * ols
    blend, ols = errors(samples.linear_table(2000, 1, noise=1.0))
    assert blend < 1.1 * ols


def test_three_coordinates():
    random = np.random.default_rng(0)
    points = np.repeat(random.uniform(-1, 1, (60, 3)), 30, axis=0)
    x = 20 * np.tanh(points @ random.normal(0, 0.7, (3, 8))) + random.normal(0, 0.3, (len(points), 8))
    table = pd.DataFrame(np.hstack([x, points * [40, 40, 12]]), columns=[*(f"f{index}" for index in range(8)), *"xyz"])
    blend, ols = errors(table, split={"inner_folds": 0})
    assert blend < 0.7 * ols


def test_the_real_scan(scan):
    paper, each = (cdms.train(scan, features="timing", split=name).metrics for name in ("held_out", "leave_one_out"))
    assert paper["rmse_mm"]["held_out"][0] <= 1.15
    assert each["rmse_mm"]["held_out"][0] <= 1.70
    assert 0.62 <= each["held_out_within_sigma"]["1"] <= 0.75
    assert 0.92 <= each["held_out_within_sigma"]["2"] <= 0.98


@pytest.mark.parametrize("numbers", [[0, 3, 6, 9, 12], [0, 3, 5, 9, 11], [1, 3, 4, 6, 9], [2, 5, 8, 10, 11]], ids=str)
def test_five_real_positions_give_error_bars_of_the_errors_size(scan, numbers):
    chosen = np.unique(scan["y"])[numbers]
    run = cdms.train(scan[scan["y"].isin(chosen)], features="timing", refit=True)
    new = run.predict(scan[~scan["y"].isin(chosen) & scan["y"].between(chosen[0], chosen[-1])])
    error = (new["y_pred"] - new["y"]).abs()
    assert new["y_sigma"].median() < 3 * np.sqrt((error**2).mean())
    assert (error <= 2 * new["y_sigma"]).mean() >= 0.9
