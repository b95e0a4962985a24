import re

import pandas as pd
import pytest

import cdms_jax as cdms
from cdms_jax.features import feature_names
from cdms_jax.models.symbolic import search as symbolic
from cdms_jax.paper.findings import differences, findings
from cdms_jax.table.derived import matrix


def test_the_linear_part_reproduces_the_paper(data):
    study = cdms.reproduce(analyses=["data", "analytic", "linear", "importance"])
    ours = study.results.set_index(["analysis", "features", "model", "quantity"])["ours"]
    assert ours["analytic", "PCr20", "sinh", "held-out RMSE (mm)"] == pytest.approx(2.125, abs=0.005)
    assert 33 <= ours["linear", "timing", "lasso", "zero coefficients"] <= 37
    assert ours["importance", "timing", "pruned", "validation RMSE (mm)"] == pytest.approx(1.24, abs=0.04)
    assert ours["importance", "timing", "pruned", "held-out RMSE (mm)"] == pytest.approx(1.32, abs=0.04)
    assert [finding.endswith("as in the paper.") for finding in study.findings] == [True] * 3
    assert any("PCr30-PAr30" in line for line in differences(study.results))


def test_the_slips_have_their_own_section(data, tmp_path):
    study = cdms.reproduce(analyses=["clocks"], seeds=1)
    ours = study.results.set_index(["model", "quantity"])["ours"]
    assert ours["", "clock slips"] == 11
    # Plain NumPy gives 2.06 with the slips typed in, and 2.42 as published.
    assert ours["ols", "each position left out, RMSE (mm)"] == pytest.approx(2.06, abs=0.08)
    assert "Row 205523" in (study.save(tmp_path / "study") / "report.html").read_text()


def test_statements_follow_the_results():
    rows = [("timing", "ols", 2.0), ("full", "ols", 1.0), ("timing", "ols with PCA", 1.5)]
    results = pd.DataFrame(rows, columns=["features", "model", "ours"]).assign(
        analysis="linear", quantity="held-out RMSE (mm)"
    )
    assert [finding.endswith("unlike the paper.") for finding in findings(results)] == [True] * 3


@pytest.mark.pdfs
def test_the_whole_study_on_a_users_reduced_table(table, cli, tmp_path, monkeypatch):
    names = feature_names("reduced", tuple("ABDF"))
    pd.DataFrame(matrix(table, names, "A"), columns=names).assign(y=table["y"]).to_csv("mine.csv", index=False)
    monkeypatch.setattr(symbolic, "is_available", lambda: False)
    cli(
        "reproduce",
        "mine.csv",
        "-o",
        "study",
        "seeds=2",
        "epochs=2",
        "sinh=[PFstart,PCr20]",
        "few_inputs=[PFstart,PArise]",
    )
    page, results = (tmp_path / "study/report.html").read_text(), pd.read_csv("study/results.csv")
    assert set(results["analysis"]) == {"data", "analytic", "linear", "importance", "networks", "default"}
    assert results["published"].isna().all()
    assert "after 2 epochs. They are not compared" in page
    assert "Symbolic regression is left out" in page
    assert "The sinh of PCr20 is left out" in page
    assert page.count("<figure>") == len(list(tmp_path.glob("study/figures/*.pdf"))) > 10
    assert not re.search(r'(src|href)="(?!data:|#)', page)
