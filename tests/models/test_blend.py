import numpy as np
import pandas as pd
import pytest

import cdms_jax as cdms
from cdms_jax.evaluation.metrics import median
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


def test_it_beats_ols_on_curved_features():
    blend, ols = np.mean([errors(curved_table(seed), split=EACH) for seed in range(4)], axis=0)
    assert blend < 0.9 * ols


def test_it_matches_ols_where_ols_is_right():
    blend, ols = errors(samples.linear_table(12, 100, 4, noise=1.0), split=EACH)
    assert blend < 1.05 * ols


def test_it_copes_with_three_positions_and_with_a_position_for_every_event():
    blend, ols = errors(samples.linear_table(3, noise=1.0))
    assert blend < 2 * ols
    blend, ols = errors(samples.linear_table(2000, 1, noise=1.0))
    assert blend < 1.1 * ols


def test_on_the_real_scan_it_beats_ols_and_its_error_bars_cover(scan):
    blend, ols = (
        cdms.train(scan, model=name, features="timing", split="leave_one_out").metrics for name in ("blend", "ols")
    )
    assert ols["rmse_mm"]["held_out"][0] == pytest.approx(2.42, abs=0.05)
    assert blend["rmse_mm"]["held_out"][0] < ols["rmse_mm"]["held_out"][0] - 0.1
    assert 0.62 <= blend["held_out_within_sigma"]["1"] <= 0.75
    assert 0.92 <= blend["held_out_within_sigma"]["2"] <= 0.98


def test_a_two_dimensional_scan_with_twelve_channels(tmp_path):
    cdms.simulate(tmp_path / "face.h5", detector="hv12", grid_mm=14, events_per_position=40)
    run = cdms.train(cdms.extract(tmp_path / "face.h5", amplitudes=False), features="reduced", split={"inner_folds": 4})
    assert run.predictor.targets == ("x", "y")
    assert run.metrics["rmse_mm"]["held_out"][0] < 3
    assert {"x_pred", "y_sigma", "radius_pred", "radius_sigma"} <= set(run.predictions)
    assert (run.save(tmp_path / "run") / "figures/residual_map.pdf").exists()
