import numpy as np
import pytest

import cdms_jax as cdms
from cdms_jax import runtime
from cdms_jax.models.symbolic import formula
from cdms_jax.models.symbolic import search as symbolic
from tests import samples


def test_a_program_computes_what_its_text_says():
    steps = [
        ("constant", 0, 2.0),
        ("variable", 1, 1.0),
        ("add", 0, 1.0),
        ("variable", 0, -3.0),
        ("sin", 0, 1.0),
        ("div", 0, 0.5),
    ]
    program, x = formula.assemble(steps), np.random.default_rng(0).uniform(size=(9, 2))
    assert formula.as_text(program, ["a", "b"]) == "0.5 * sin(-3 * a) / (b + 2)"
    np.testing.assert_allclose(
        runtime.in_float64(formula.evaluate, program, x), 0.5 * np.sin(-3 * x[:, 0]) / (x[:, 1] + 2)
    )


def test_a_planted_formula_is_found_saved_and_applied_without_the_extra(tmp_path, monkeypatch):
    pytest.importorskip("pyoperon")
    table = samples.linear_table()
    table["f1"] = np.random.default_rng(0).uniform(1, 3, len(table))
    table["f0"] = (table["y"] - 5) * table["f1"]
    run = cdms.train(
        table, model={"name": "symbolic", "inputs": ["f0", "f1"], "generations": 20}, split={"inner_folds": 0}
    )
    assert run.metrics["rmse_mm"]["held_out"][0] < 0.01
    run.save(tmp_path / "run")
    monkeypatch.setattr(symbolic, "is_available", lambda: False)
    np.testing.assert_allclose(cdms.load(tmp_path / "run").predict(table)["y_pred"], table["y"], atol=0.05)
    with pytest.raises(cdms.CdmsError, match="pip install"):
        cdms.train(table, model={"name": "symbolic", "inputs": ["f0"]})


def test_a_formula_with_a_pole_among_the_training_events_is_not_chosen(monkeypatch):
    table = samples.linear_table()
    table["f0"] = table["y"] + np.random.default_rng(1).normal(0, 1, len(table))
    table["f1"] = table["y"]
    table["f2"] = 1.0
    line = formula.assemble([("variable", 0, 1.0)])
    ratio = formula.assemble([("variable", 2, 1.0), ("variable", 1, 1.0), ("div", 0, 1.0)])
    monkeypatch.setattr(symbolic, "is_available", lambda: True)
    monkeypatch.setattr(symbolic.Symbolic, "_search", lambda *_: [line, ratio])

    def worst_error():
        model = {"name": "symbolic", "inputs": ["f0", "f1", "f2"]}
        predictions = cdms.train(table, model=model, split={"inner_folds": 0}).predictions
        return (predictions["y_pred"] - predictions["y"]).abs().max()

    assert worst_error() < 1e-6
    for row in range(3):
        table["f2"] = np.where(table.index == row, 0.01, 1.0)
        assert worst_error() < 5
