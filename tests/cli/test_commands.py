import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cdms_jax as cdms
from cdms_jax.cli import console
from cdms_jax.cli.usage import COMMANDS
from tests import samples


@pytest.fixture
def saved(table, cli):
    cdms.write_table(table, "scan.parquet")
    return "scan.parquet"


def test_help_and_import_do_not_load_jax():
    code = (
        "import sys, cdms_jax; from cdms_jax.cli.main import main; main(['--help']); "
        "assert not {'jax', 'pandas'} & set(sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert all(name in printed for name in COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_help_has_an_example_and_its_settings(cli, name):
    printed = cli(name, "--help").out
    assert f"examples:\n  cdms {name}" in printed
    assert ("with their defaults" in printed) == ("SETTING" in COMMANDS[name].usage)


@pytest.mark.pdfs
def test_demo(cli):
    printed = cli("demo", "-o", "demo").out
    bands = [[float(value) for value in line.split()[3:]] for line in printed.splitlines() if " to " in line[:9]]
    position_mm, covered, energy_percent = np.transpose(bands)
    assert len(bands) == 5
    assert position_mm.max() < 5
    assert covered.min() >= 90
    assert energy_percent.max() < 10
    assert "Simulated data" in Path("demo/report.html").read_text()
    assert {"physics_run.pdf", "cuts.pdf"} < {path.name for path in Path("demo/figures").iterdir()}


@pytest.mark.pdfs
def test_a_run_folder_is_whole_and_predicts_in_a_new_process(cli, saved, traces):
    assert "Device: " in cli("train", saved, "model=lasso", "model.alpha=1e-3", "seeds=3", "-o", "my run, é=[1]").out
    folder = Path("my run, é=[1]")
    assert {path.name for path in folder.iterdir()} >= {
        "settings.yaml",
        "model",
        "predictions.csv",
        "report.html",
        "provenance.json",
    }
    assert [len(values) for values in json.loads((folder / "metrics.json").read_text())["rmse_mm"].values()] == [
        3,
        3,
        3,
    ]
    np.save("a=b.npy", traces)
    result = samples.run_command("predict", folder, saved, "a=b.npy", "-o", "out.csv")
    assert (result.returncode, result.stderr) == (0, "")
    predicted, expected = pd.read_csv("out.csv"), pd.read_csv(folder / "predictions.csv")["y_pred"]
    np.testing.assert_allclose(predicted["y_pred"], [*expected, *expected[::13]], atol=1e-4)
    assert predicted["file"].unique().tolist() == [saved, "a=b.npy"]


def test_a_run_reruns_to_the_same_numbers_from_its_settings(cli, saved):
    cli(
        "train",
        saved,
        "model=dnn5",
        "model.depth=3",
        "trainer.epochs=3",
        "features=[PCstart,PArise]",
        "split.inner_folds=2",
        "-o",
        "first",
    )
    cli("train", saved, "--settings", "first/settings.yaml", "-o", "second")
    for name in ("metrics.json", "predictions.csv", "settings.yaml", "provenance.json"):
        assert Path("first", name).read_text() == Path("second", name).read_text()


def test_nothing_is_overwritten_unless_asked_and_inputs_never(cli, saved, ridge_run):
    cli("predict", ridge_run, saved, "-o", "out.csv")
    cli("predict", ridge_run, saved, "-o", "out.csv", fails="already exists")
    cli("predict", ridge_run, saved, "-o", "out.csv", "--overwrite")
    before = Path(saved).read_bytes()
    for words in (
        ("predict", ridge_run, saved, "-o", saved),
        ("select", saved, "-o", saved),
        ("train", saved, "-o", "."),
    ):
        cli(*words, "--overwrite", fails="would overwrite the input")
    assert Path(saved).read_bytes() == before


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian", "Did you mean train"),
        ("train absent.csv", "absent.csv: no such file"),
        ("train scan.parquet scan.parquet", "count twice"),
        ("train scan.parquet model=rigde", "Did you mean ridge"),
        ("train scan.parquet seed=3", "Did you mean seeds"),
        ("train scan.parquet model=ols model.alpha=1", "no setting model.alpha"),
        ("train scan.parquet model=ridge model.alpha=-1", "zero or more"),
        ("train scan.parquet seeds=many", "whole number"),
        ("train scan.parquet seeds=1,2", "Add -m"),
        ("train scan.parquet experiment=depth", "add -m"),
        ("train scan.parquet split.positions_mm=[1", "cannot be read as a setting"),
        ("train scan.parquet split.positions_mm=[1]", "no events at the held-out position 1"),
        ("train -m scan.parquet model=ridge model.alpah=1,2 -o sweep", "Did you mean model.alpha"),
        ("train -m scan.parquet hydra/launcher=cloud -o sweep", "hydra/launcher"),
        ("extract scan.parquet -o out.csv", "no trace file"),
        ("extract a.npy -o out.xlsx", "must end in"),
        ("extract a.npy", "required"),
        ("predict . scan.parquet -o out.csv", "no run folder"),
        ("report .", "holds no runs"),
        ("simulate -o a.h5 detector.channels=[Q]", "no channel Q"),
        ("demo seeds=2", "takes no settings"),
    ],
)
def test_a_mistake_gives_a_line_or_two_and_leaves_nothing(cli, saved, words, message):
    cli(*words.split(), fails=message)
    assert [path.name for path in Path().rglob("*") if path.is_file()] == [saved]


@pytest.mark.pdfs
def test_inspect_describes_and_draws(cli, simulated_file):
    printed = cli("inspect", simulated_file, "--events", "3,700", "-o", "events.html").out
    assert all(text in printed for text in ("780", "4,096 of uint16", "1,250,000 Hz", "simulated"))
    assert Path("events.html").read_text().count("<figure>") == 3
    cli("inspect", simulated_file, "--events", "780", fails="0 to 779 only")


@pytest.mark.pdfs
def test_names_stay_text_in_pages(cli):
    name = "<script>$a_{$</script>"
    table = samples.linear_table().rename(columns={"f0": name})
    page = cdms.train(table, model="ols", features=[name, "f1"]).save("<b>/run") / "report.html"
    cli("report", "<b>")
    for text in (page.read_text(), Path("<b>/report.html").read_text()):
        assert "<script>" not in text
        assert "<b>" not in text
        assert "&lt;" in text


def test_a_gpu_that_jax_cannot_use_is_pointed_out(cli, saved, ridge_run, monkeypatch):
    monkeypatch.setattr(console, "gpu_is_present", lambda: True)
    monkeypatch.setattr("cdms_jax.runtime.on_cpu", lambda: True)
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    assert "JAX cannot use it" in cli("predict", ridge_run, saved, "-o", "out.csv").err


def test_the_library_needs_no_hydra_and_changes_no_global_setting(saved):
    code = f"""
import logging, sys
sys.modules["hydra"] = sys.modules["omegaconf"] = None
import jax, cdms_jax as cdms
before = dict(jax.config.values)
cdms.load(cdms.train("{saved}", model="ridge").save("run")).predict("{saved}")
assert all(jax.config.values[name] == value for name, value in before.items())
assert not logging.root.handlers
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
