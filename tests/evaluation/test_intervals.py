import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import cdms_jax as cdms
from cdms_jax.evaluation.intervals import Interval
from cdms_jax.evaluation.pulls import Pulls
from cdms_jax.report import statements
from cdms_jax.report.cells import interval_text
from scripts.studies import intervals as study
from tests import samples

TABLE = study.scan(np.random.default_rng(1), np.linspace(-42, 0, 13), 60)


@pytest.fixture(scope="module")
def runs():
    def train(features=study.FEATURES, **settings):
        return cdms.train(TABLE, features=features, **{"model": "ols", "split": "leave_one_out"} | settings)

    return {
        "all": train(),
        "twin": train(first_seed=1),
        "shrunk": train(model={"name": "ridge", "alpha": 3000}),
        "held": train(split="held_out"),
    }


@pytest.mark.parametrize("positions", [3, 13, 50])
@pytest.mark.parametrize("freedom", [1e6, 5], ids=["gaussian", "heavy_tails"])
def test_intervals_cover_planted_errors(positions, freedom):
    shares = study.shares(study.planted_errors, 500, positions, freedom)
    assert 0.89 < shares["RMSE"] < 0.995
    assert 0.89 < shares["difference"] < 0.98
    assert shares["equals told apart"] < 0.09


def test_intervals_cover_the_error_of_trained_models_on_new_runs():
    assert study.shares(study.trained_models, 12, 13).min() >= 10 / 12


def test_compare_tells_apart_what_differs_and_nothing_else(runs, tmp_path):
    folder = runs["shrunk"].save(tmp_path / "shrunk")
    rows = cdms.compare({"all": runs["all"], "twin": runs["twin"]}, folder, baseline="all", page=tmp_path / "page.html")
    assert rows["verdict"].to_dict() == {"all": "baseline", "twin": "cannot be told apart", "shrunk": "worse"}
    errors = {name: runs[name].metrics["rmse_mm"]["held_out"][0] for name in rows.index}
    assert rows["rmse_mm"].to_dict() == pytest.approx(errors)
    assert rows.loc["shrunk", "difference_mm"] == pytest.approx(errors["shrunk"] - errors["all"])
    widths = {
        name: rows.loc["twin", f"{name}_high_mm"] - rows.loc["twin", f"{name}_low_mm"]
        for name in ("rmse", "difference")
    }
    assert widths["difference"] < widths["rmse"] / 5
    assert "1 run is worse; 1 run cannot be told apart" in (tmp_path / "page.html").read_text()
    assert cdms.compare(runs["all"], runs["shrunk"], baseline="ridge").loc["ols", "verdict"] == "better"


def test_runs_at_other_positions_are_not_compared(runs):
    rows = cdms.compare(runs["all"], runs["held"])
    assert sorted(rows.index) == ["ols", "ols #2"]
    assert rows["verdict"].tolist() == ["baseline", "not comparable"]


def test_runs_of_different_coordinates_are_not_compared():
    table = samples.linear_table()
    settings = {"model": "ols", "features": samples.own_features(table)}
    rows = cdms.compare(cdms.train(table, **settings), cdms.train(table.rename(columns={"y": "x"}), **settings))
    assert rows["verdict"].tolist() == ["baseline", "not comparable"]


def test_stored_runs_of_the_first_release_are_compared():
    stored = Path(__file__).parents[1] / "data/format_1"
    rows = cdms.compare(stored, on="held_out")
    assert rows.loc["sinh", "rmse_mm"] == pytest.approx(cdms.load(stored / "sinh").metrics["rmse_mm"]["held_out"][0])
    assert rows.index[-1] in ("mlp", "conv_gru")  # which had three epochs


def test_a_damaged_run_is_named(cli, ridge_run):
    path = shutil.copytree(ridge_run, "sweep/first") + "/metrics.json"
    Path(path).write_text(Path(path).read_text().replace('"positions"', '"places"'))
    cli("report", "sweep", fails="sweep: first: cannot be read")


def test_the_terminal_and_the_page_lead_with_the_error_at_positions_left_out_in_turn(cli):
    cdms.write_table(TABLE, "scan.csv")
    printed = cli("train", "scan.csv", "model=ols", "features=[f0,f1,f2,f3]", "-o", "run").out
    metrics = json.loads(Path("run/metrics.json").read_text())
    low, high = metrics["rmse_interval_mm"]["inner"]
    assert low < metrics["inner_rmse_mm"] < high
    lead = f"Error at a new position: {metrics['inner_rmse_mm']:.2f} mm ({low:.2f} to {high:.2f})"
    for text in (printed, Path("run/report.html").read_text()):
        assert text.index(lead) < text.index("refit=true") < text.index("held-out")


def test_a_notebook_shows_the_summary_and_one_figure(runs):
    html = runs["all"]._repr_html_()
    assert f"{runs['all'].metrics['rmse_mm']['held_out'][0]:.2f} mm" in html
    assert (html.count("<img"), html.count("<style")) == (1, 0)
    assert all(text in cdms.train.__doc__ for text in ("refit:", "split.inner_folds=13", "trainer.epochs=500"))


@pytest.mark.parametrize(("factor", "words"), [(1, "about right"), (3, "too wide"), (1 / 3, "too narrow")])
def test_error_bars_are_judged_in_plain_words(runs, factor, words):
    run = runs["all"]
    sigma = factor * (run.predictions["y_pred"] - TABLE["y"]).std()
    pulls = Pulls.of(run.predictions.assign(y_sigma=sigma), ("y",), [[y] for y in TABLE["y"].unique()])
    assert pulls.width().value == pytest.approx(1 / factor, rel=0.1)
    text = statements.on_error_bars(run.metrics, pulls.width())
    assert words in text
    assert ("would rarely give that" in text) == (factor != 1)


def test_an_interval_gets_the_digits_that_it_deserves():
    assert interval_text(Interval(1.6349, 1.2, 2.561)) == "1.63 (1.20 to 2.56)"
    assert interval_text(Interval(0.00123, -0.0011, 0.0036), signed=True) == "+0.001 (-0.001 to +0.004)"
    assert interval_text(Interval(1.5)) == "1.50"


def test_compare_says_when_it_falls_back_on_another_error(caplog):
    settings = {"model": "ols", "features": ["f0"], "split": {"inner_folds": 0}}
    assert cdms.compare(cdms.train(TABLE, **settings), on="inner")["on"].tolist() == ["validation"]
    assert "Some runs have no inner error" in caplog.text


def test_a_comparison_names_runs_that_skip_events_or_are_simulated(runs, caplog, tmp_path):
    other = dataclasses.replace(
        runs["twin"], metrics=runs["twin"].metrics | {"events_not_placed": 9, "simulated": True}
    )
    cdms.compare({"all": runs["all"], "other": other}, page=tmp_path / "page.html")
    assert "other has the most: 9" in caplog.text
    page = (tmp_path / "page.html").read_text()
    assert "These runs are of simulated data: other." in page
    assert "No figure on this page is a measurement" not in page
