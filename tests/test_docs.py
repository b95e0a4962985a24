"""The docs' examples, run as written. Only seeds and epochs are cut down."""

import gzip
import re
import shlex
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import cdms_jax as cdms
from cdms_jax.cli.usage import COMMANDS
from tests import samples

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)


def run_page(cli, page):
    """Launchers have their own tests, so their commands are passed over."""
    lines = [
        line
        for block in blocks(page, "sh")
        for line in block.splitlines()
        if line.startswith("cdms ") and "launcher" not in line
    ]
    assert lines
    for line in lines:
        words = [
            found for word in shlex.split(line)[1:] for found in (sorted(Path().glob(word)) if "*" in word else [word])
        ]
        fewer = ["seeds=2"] if page == "sweeps.md" and words[0] == "train" else []
        cli(*words, *fewer, *(["trainer.epochs=2"] if re.search("model=(mlp|dnn)", line) else []))


def test_from_raw_files_to_predictions(cli):
    positions = np.linspace(-42, 0, 7)
    truth = cdms.simulate(
        "all.h5",
        detector={"channels": list("ACDF")},
        positions_mm=[*positions, -17],
        events_per_position=80,
        faults={"background": 0.1},
    )
    with h5py.File("all.h5") as file:
        for number, name in enumerate([*(f"raw/run{number}" for number in range(7)), "new/run9"]):
            Path(name).parent.mkdir(exist_ok=True)
            Path(f"{name}.mid.gz").write_bytes(
                gzip.compress(samples.revc_file(file["traces"][80 * number : 80 * number + 80]), 1)
            )
    rows = [f"run{number}.mid.gz,{positions[number]},2024-04-18 0{number}:00\n" for number in range(2, 7)]
    Path("positions.csv").write_text(blocks("your-data.md", "text")[0] + "".join(rows))
    run_page(cli, "your-data.md")
    predicted = pd.read_csv("predicted.csv")[~truth["background"].to_numpy()[-80:]]
    assert abs(predicted["y_pred"].median() + 17) < 2.5 * predicted["y_sigma"].median() < 10


@pytest.mark.parametrize("page", ["features.md", "paper.md", "models.md", "sweeps.md", "physics-run.md"])
def test_commands(cli, table, data, page):
    cdms.write_table(table, "clean.parquet")
    run_page(cli, page)
    assert any(Path("runs").rglob("report.html"))


def test_from_an_own_module_to_a_comparison_with_the_default(cli, table, simulated_file, monkeypatch):
    """The user's package lies outside ours, and its run is loaded by a new process."""
    scripts = []
    for block in blocks("own-models.md", "(?:python|yaml)"):
        if named := re.match(r"# (\S+/\S+)\n", block):
            Path(named[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(named[1]).write_text(block[named.end() :])
        else:
            scripts.append(block)
    cdms.write_table(table, "clean.parquet")
    Path("scan.h5").symlink_to(simulated_file)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*words):
        if words[0] != "predict":
            return cli(*words)
        result = samples.run_command(*words)
        assert result.returncode == 0, result.stderr
        return result

    run_page(run, "own-models.md")
    (best,) = Path("runs/mine").glob("*0.1-*")
    predicted = pd.read_csv("positions.csv")
    np.testing.assert_allclose(predicted["y_pred"], pd.read_csv(best / "predictions.csv")["y_pred"], atol=1e-3)
    assert (predicted["y_pred"] - table["y"]).std() < 2.5
    page = Path("runs/mine/report.html").read_text()
    assert page.count(">MyNet</td>") == 2 * page.count(">blend</td>") > 0
    assert re.search("worse|cannot be told apart", page)
    cli("predict", best, "scan.h5", "-o", "unnamed.csv", fails="your own model MyNet")
    cli("train", "clean.parquet", "--settings", best / "settings.yaml", fails="model is your own MyNet")

    names = {}
    exec("".join(scripts), names)
    assert (names["predicted"]["y_pred"] - table["y"]).std() < 2.5
    assert names["line"].metrics["inner_rmse_mm"] < table["y"].std() / 2
    del sys.modules["my_package"]


def test_the_simulators_examples(cli):
    run_page(cli, "simulator.md")
    with h5py.File("scan.h5") as scan, h5py.File("run.h5") as run:
        assert scan["truth/gain_A"][:].std() > 0.1
        assert "y" not in run


def test_the_jax_functions_examples(cli, table, simulated_file):
    cdms.write_table(table, "clean.parquet")
    Path("scan.h5").symlink_to(simulated_file)
    names = {}
    exec("".join(blocks("jax-functions.md", "python")), names)
    assert not names["measured"].flag_mask.any()
    assert np.abs(names["sensitivity"]).sum(axis=1).nonzero()[0].tolist() == [0, 2]  # the reference, and C


def test_the_prediction_functions_example(cli, table):
    cdms.write_table(table, "clean.parquet")
    names = {}
    exec("".join(blocks("prediction.md", "python")), names)
    np.testing.assert_allclose(names["estimate"].position[:, 0], names["run"].predictions["y_pred"], atol=0.01)


def test_python_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks("python.md", "python"):
        exec(block, names)
    assert names["predicted"]["y_pred"].abs().max() < 5


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_commands_exist(page):
    text = page.read_text(encoding="utf-8")
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    assert set(re.findall(r"(?:^|`)cdms ([a-z]+)", text, re.MULTILINE)) <= set(COMMANDS)
