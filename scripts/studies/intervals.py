"""How often the 95 % intervals cover the truth, on simulated errors and scans: python -m scripts.studies.intervals"""

import numpy as np
import pandas as pd

import cdms_jax as cdms
from cdms_jax.evaluation.intervals import PositionErrors, difference_interval, rmse_interval

# The runs' biases, and the events' spread about them.
SHARED_MM = 1.3
OWN_MM = 0.7
WORSE_MM = 1.5
SPREAD_MM = 1.0
FEATURES = [f"f{index}" for index in range(4)]


def covers(interval, truth):
    return interval[1] <= truth <= interval[2]


def planted_errors(random, positions, freedom):
    """Three models that share part of each run's bias: two equally good, and one worse. Biases follow Student's t."""

    def biases(size_mm):
        return size_mm * random.standard_t(freedom, positions) * np.sqrt(1 - 2 / freedom)

    shared = biases(SHARED_MM)
    events = random.integers(300, 900, positions).astype(float)

    def model(own_mm):
        bias = (shared + biases(own_mm)) ** 2
        square = bias + SPREAD_MM**2 * random.chisquare(events) / events
        errors = PositionErrors(np.arange(positions, dtype=float)[:, None], events, square, bias)
        return errors, np.sqrt(SHARED_MM**2 + own_mm**2 + SPREAD_MM**2)

    (first, truth), (twin, _), (worse, worse_truth) = model(OWN_MM), model(OWN_MM), model(WORSE_MM)
    return {
        "RMSE": covers(rmse_interval(first), truth),
        "difference": covers(difference_interval(worse, first), worse_truth - truth),
        "equals told apart": not covers(difference_interval(twin, first), 0),
    }


def scan(random, positions_mm, each):
    """Features that are straight lines in y, each with an offset for every run."""
    offsets = random.normal(0, 2.0, (len(positions_mm), len(FEATURES))).repeat(each, axis=0)
    y = np.repeat(positions_mm, each)
    x = y[:, None] + offsets + random.normal(0, 2.0, offsets.shape)
    return pd.DataFrame(x, columns=FEATURES).assign(y=y)


def trained_models(random, positions):
    """OLS on all features and on two. The truth is the saved model's error on new runs at random positions."""
    table = scan(random, np.linspace(-42, 0, positions), 60)
    new = scan(random, random.uniform(-42, 0, 4000), 1)
    split = {"kind": "leave_one_out", "inner_folds": 0}
    runs, truth = {}, {}
    for name, features in (("four", FEATURES), ("two", FEATURES[:2])):
        runs[name] = cdms.train(table, model="ols", features=features, split=split)
        predicted = runs[name].predictor.estimate(new[features].to_numpy()).position[:, 0]
        truth[name] = np.sqrt(np.mean((predicted - new["y"]) ** 2))
    rows = cdms.compare(runs, baseline="four")
    return {
        "RMSE": covers(rows.loc["four"].filter(like="rmse").to_numpy(), truth["four"]),
        "difference": covers(rows.loc["two"].filter(like="difference").to_numpy(), truth["two"] - truth["four"]),
    }


def shares(trial, repeats, *settings):
    random = np.random.default_rng(0)
    return pd.DataFrame([trial(random, *settings) for _ in range(repeats)]).mean()


if __name__ == "__main__":
    rows = {
        (name, positions): shares(planted_errors, 4000, positions, freedom)
        for name, freedom in (("Gaussian biases", 1e6), ("heavy-tailed biases", 5))
        for positions in (3, 13, 50)
    }
    rows["OLS, trained", 13] = shares(trained_models, 200, 13)
    print((100 * pd.DataFrame(rows).T).round(0).to_string())
