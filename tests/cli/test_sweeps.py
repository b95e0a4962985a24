import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cdms_jax as cdms
from cdms_jax.settings import presets
from cdms_jax.workflows import sweep
from tests import samples

LAUNCHERS = {
    "workstation": "hydra_plugins.hydra_joblib_launcher",
    "submitit_local": "hydra_plugins.hydra_submitit_launcher",
}


@pytest.fixture
def saved(table, cli):
    cdms.write_table(table, "scan.parquet")
    return "scan.parquet"


def finished(folder):
    return {path.parent: path.stat().st_mtime_ns for path in Path(folder).glob("*/metrics.json")}


@pytest.mark.pdfs
def test_a_sweep_ranks_its_jobs_without_the_held_out_positions(cli, saved):
    words = ("train", "-m", saved, "model=ridge", "model.alpha=0.01,10,1e4", "features=reduced", "-o", "a, b=[é]")
    printed = cli(*words).out
    metrics = {path.name: json.loads((path / "metrics.json").read_text()) for path in finished(words[-1])}
    assert len(metrics) == 3
    assert [line.split()[-1] for line in printed.splitlines()[-6:-3]] == sorted(
        metrics, key=lambda name: metrics[name]["inner_rmse_mm"]
    )
    ranked = cli("report", words[-1], "--rank-by", "validation").out.splitlines()[-5:-2]
    assert [line.split()[-1] for line in ranked] == sorted(
        metrics, key=lambda name: metrics[name]["rmse_mm"]["validation"]
    )
    assert Path(words[-1], "report.html").read_text().count("<figure>") == 2


@pytest.mark.parametrize("launcher", ["basic", *LAUNCHERS])
def test_a_failed_job_costs_no_other_and_a_rerun_does_what_is_missing(cli, saved, launcher):
    pytest.importorskip(LAUNCHERS.get(launcher, "hydra"))
    words = (
        "train",
        "-m",
        saved,
        "model=ridge",
        "model.alpha=1,-1,2",
        "features=reduced",
        f"hydra/launcher={launcher}",
        "-o",
        "sweep",
    )
    result = samples.run_command(*words)
    assert result.returncode == 1
    assert "model.alpha=-1" in result.stderr
    assert "Traceback" not in result.stderr
    (lost, _), (kept, stamp) = finished("sweep").items()
    shutil.rmtree(lost)
    cli(*words[:-3], "-o", "sweep", fails="must be zero or more")
    assert finished("sweep").keys() == {lost, kept}
    assert finished("sweep")[kept] == stamp


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_extraction_with_one_job_a_file_gives_the_same_table(cli, traces, launcher):
    pytest.importorskip(LAUNCHERS[launcher])
    for number in range(2):
        np.save(f"run{number}.npy", traces[number::2])
    result = samples.run_command(
        "extract", "-m", "run0.npy", "run1.npy", "-o", "jobs.parquet", f"hydra/launcher={launcher}"
    )
    assert result.returncode == 0, result.stderr
    pd.testing.assert_frame_equal(
        cdms.read_table("jobs.parquet"), cdms.extract(["run0.npy", "run1.npy"]), check_dtype=False, check_exact=True
    )


def test_a_file_that_fails_in_its_job_costs_no_other(cli, traces, monkeypatch):
    from cdms_jax.extraction.job import Extraction

    measure, measured = Extraction.measure, []

    def flaky(self, number, journal):
        measured.append(number)
        if len(measured) == 1:
            raise OSError("the node's disk went away")
        return measure(self, number, journal)

    monkeypatch.setattr(Extraction, "measure", flaky)
    for number in range(3):
        np.save(f"run{number}.npy", traces[number::3])
    words = ("extract", "-m", "run0.npy", "run1.npy", "run2.npy", "-o", "out.parquet")
    cli(*words, fails="1 of 3 files failed")
    cli(*words)
    assert measured == [0, 1, 2, 0]
    assert len(cdms.read_table("out.parquet")) == len(traces)


@pytest.mark.parametrize("name", presets("experiment"))
def test_every_experiment_gives_valid_distinct_jobs(cli, ridge_run, monkeypatch, name):
    if name == "optuna":
        pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    jobs = []

    def record(files, reading, settings, parent, label, **options):
        jobs.append(settings)
        return shutil.copytree(ridge_run, parent / str(len(jobs)))

    monkeypatch.setattr(sweep, "run_job", record)
    cli("train", "-m", f"experiment={name}", "seeds=3", "-o", "sweep")
    assert len(set(map(repr, jobs))) == len(jobs) >= (1 if name in ("early_stopping", "few_inputs") else 3)
    assert {job.seeds for job in jobs} == {3}


def test_overwrite_redoes_a_sweep_and_drops_the_earlier_ones_runs(cli, saved):
    words = ("train", "-m", saved, "model=ridge", "features=reduced", "-o", "sweep")
    cli(*words, "model.alpha=1,2")
    (again, stamp), (dropped, _) = sorted(finished("sweep").items())
    (dropped / "notes.txt").write_text("mine")
    shutil.copytree(dropped, "sweep/mine-20270108")
    assert dropped.name in cli(*words, "model.alpha=1,3", "--overwrite").out
    assert cdms.load("sweep/mine-20270108").settings["model"]["alpha"] == 2
    assert len(finished("sweep")) == 3
    assert finished("sweep")[again] != stamp
    assert {path.name for path in dropped.iterdir()} == {"notes.txt", "cdms-files.json"}  # which lists nothing now
    for name in ("metrics.json", "report.html"):
        cli("report", "sweep", "-o", again / name, "--overwrite", fails="would overwrite the input")
    with pytest.raises(cdms.CdmsError, match="would overwrite the input"):
        cdms.compare("sweep", page=again / "report.html", overwrite=True)
    assert f"a/{again.name}" in cdms.compare({"a": "sweep"}).index


def test_in_a_sweep_over_models_the_trainer_is_for_the_networks(cli, ridge_run, monkeypatch):
    jobs = []

    def record(files, reading, settings, parent, label, **options):
        jobs.append(settings)
        return shutil.copytree(ridge_run, parent / str(len(jobs)))

    monkeypatch.setattr(sweep, "run_job", record)
    cli("train", "-m", "model=ols,dnn2", "trainer.epochs=5", "-o", "sweep")
    assert ["trainer" in job.to_mapping() for job in jobs] == [False, True]
    assert jobs[1].model.trainer.epochs == 5
    cli(
        "train",
        "-m",
        "model=ols,ridge",
        "trainer.epochs=5",
        "-o",
        "linear",
        fails="no model of this sweep is a network",
    )
