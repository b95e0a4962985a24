"""Hydra's own features, on our commands."""

import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import cdms_jax as cdms
from cdms_jax.cli import compiled, own_code, targets
from cdms_jax.report.page import Page
from tests import samples

TRAIN = ("train", "scan.csv", "features=[f0,f1]")
PACKAGE = """
from dataclasses import dataclass
import cdms_jax as cdms

@dataclass(frozen=True)
class Shrunk(cdms.models.Ridge):
    divisor: int = 1

    @property
    def strength(self):
        return self.alpha / self.divisor
"""


@pytest.fixture
def project(cli, monkeypatch):
    """A working folder with a scan, a module and a config folder."""
    cdms.write_table(samples.linear_table(), "scan.csv")
    Path("own_ridge.py").write_text(PACKAGE)
    files = {
        "model/strong.yaml": "defaults: [ridge, _self_]\nalpha: 50",
        "model/lasso.yaml": "kind: lasso\nalpha: 0.5",
        "experiment/grid.yaml": "# @package _global_\ndefaults: [override /model: ridge]\n"
        "hydra: {sweeper: {params: {model.alpha: '1,2', first_seed: '0,1'}}}",
        "experiment/broken.yaml": "seeds: [",
    }
    for name, text in files.items():
        Path("my conf", name).parent.mkdir(parents=True, exist_ok=True)
        Path("my conf", name).write_text(text)
    monkeypatch.setattr("cdms_jax.report.run.run_page", lambda run: Page("Drawing is tested elsewhere"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("own_ridge", None)


def settings_in(folder):
    return [yaml.safe_load(path.read_text()) for path in sorted(Path(folder).rglob("settings.yaml"))]


@pytest.mark.parametrize(
    ("words", "key", "expected"),
    [
        ("model=ridge", "model.alpha", 1.0),
        ("model=strong", "model.alpha", 50),
        ("model=lasso", "model.alpha", 0.5),
        ("model=strong ~model.alpha", "model.alpha", 1.0),
        ("+experiment=early_stopping", "trainer.patience", 25),
        ("model=mlp trainer=huber", "trainer.loss", "huber"),
        ("model=mlp trainer.epochs=${model.width}", "trainer.epochs", "${model.width}"),
        ("model=mlp trainer.epochs=${model.width} --resolve", "trainer.epochs", 32),
    ],
)
def test_cfg_shows_the_composed_settings(cli, project, words, key, expected):
    shown = yaml.safe_load(cli("train", *words.split(), "--config-dir", "my conf", "--cfg", "job").out)
    group, name = key.split(".")
    assert shown[group][name] == expected
    assert not Path("runs").exists()


def test_cfg_resolves_hydras_own_settings_too(cli):
    assert cli("train", "seeds=4", "--cfg", "all", "--resolve", "--package", "seeds").out == "4\n"


def test_cfg_serves_other_commands_without_their_paths(cli):
    printed = cli("extract", "detector=paper", "--cfg", "job", "--package", "detector").out
    assert yaml.safe_load(printed)["channels"] == list("ABCDF")


def test_interpolation_and_deletion_reach_the_run(cli, project):
    words = ("-cd", "my conf", "model=strong", "+n=3", "seeds=${n}", "model.alpha=${split.inner_folds}", "~first_seed")
    cli(*TRAIN, *words, "-o", "run")
    (settings,) = settings_in("run")
    assert (settings["seeds"], settings["model"]["alpha"]) == (3, 13)


def test_an_own_experiment_sweeps_and_the_command_line_narrows_it(cli, project):
    cli(*TRAIN, "-m", "--config-dir", "my conf", "experiment=grid", "first_seed=1", "-o", "sweep")
    assert [(one["model"]["alpha"], one["first_seed"]) for one in settings_in("sweep")] == [(1, 1), (2, 1)]


def test_optuna_minimises_the_inner_error_and_names_its_best_trial(cli, project):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    printed = cli(*TRAIN, "-m", "experiment=optuna", "hydra.sweeper.n_trials=3", "-o", "sweep")
    errors = {
        path.parent: json.loads(path.read_text())["inner_rmse_mm"] for path in Path("sweep").glob("*/metrics.json")
    }
    found = yaml.safe_load(Path("sweep/.hydra/optimization_results.yaml").read_text())
    assert len(errors) == 3
    assert found["best_value"] == min(errors.values())
    assert f"(model.alpha={found['best_params']['model.alpha']}), in {min(errors, key=errors.get)}" in printed.out
    assert not printed.err


def test_an_own_class_is_rerun_from_its_settings_and_again_once_edited(cli, project):
    named = "model._target_=own_ridge.Shrunk"
    cli(*TRAIN, "-m", named, "model.divisor=4", "-o", "sweep")
    (first,) = Path("sweep").glob("[!.]*")
    cli("train", "scan.csv", "--settings", first / "settings.yaml", named, "-o", "again")
    assert settings_in("again") == settings_in(first)
    assert settings_in("again")[0]["model"]["divisor"] == 4
    Path("own_ridge.py").write_text(PACKAGE + "# edited")
    cli(*TRAIN, "-m", named, "model.divisor=4", "-o", "sweep")
    assert len(settings_in("sweep")) == 2


def test_an_edit_counts_in_any_own_file_that_a_target_imports_and_in_no_other(tmp_path, monkeypatch):
    sources = {
        "own_pack/__init__.py": "import functools, numpy\nfrom .layers import WIDTH\n"
        "def plot():\n    import own_space.deep, own_stub\nloss = functools.partial(max, WIDTH)",
        "own_pack/layers.py": "from own_sizes import WIDTH",
        "own_sizes.py": "WIDTH = 3",
        "own_space/deep.py": "def half_edited(",
        "own_pack/plots.py": "",
    }
    for name, text in sources.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "own_stub", type(sys)("own_stub"))
    loss = importlib.import_module("own_pack").loss
    for name, text in sources.items():
        before = own_code.code_of("own_pack.loss", loss)
        (tmp_path / name).write_text(text + "\n# edited")
        assert (own_code.code_of("own_pack.loss", loss) != before) == (name != "own_pack/plots.py"), name


def test_a_programming_error_in_a_job_keeps_its_traceback(project):
    result = samples.run_command(*TRAIN, "-m", "model._target_=own_ridge.Shrunk", "model.divisor=0,1", "-o", "sweep")
    assert result.returncode == 1
    assert "return self.alpha / self.divisor" in result.stderr
    assert "ZeroDivisionError: division by zero (in the job model.divisor=0)" in result.stderr.splitlines()[-1]
    assert len(settings_in("sweep")) == 1


@pytest.mark.parametrize(
    "text",
    [
        "model: {_target_: own_ridge.Shrunk}",
        "model: '{_target_: own_ridge.Shrunk}'",
        "model: {kind: mlp}\ntrainer: {loss: [{_target_: own_ridge.Shrunk}]}",
        'features: "\\x24{oc.env:HOME}"',
        "hydra: {callbacks: {}}",
        "model: {own: own_ridge.Shrunk}",
    ],
)
def test_a_settings_file_names_no_code(cli, project, text):
    Path("settings.yaml").write_text(text)
    cli("train", "scan.csv", "--settings", "settings.yaml", "seeds=1", fails="settings.yaml: ")
    assert "own_ridge" not in sys.modules


def test_the_settings_of_the_first_release_still_train(cli, project):
    stored = Path(__file__).parents[1] / "data/format_1/pruned/settings.yaml"
    Path("settings.yaml").write_text(stored.read_text().replace("epochs: 500", "epochs: 3"))
    cli(*TRAIN, "--settings", "settings.yaml", "-o", "run")
    assert settings_in("run")[0]["model"]["kind"] == "pruned"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("model=ols trainer.epochs=5", "trainer.epochs has no effect on model=ols"),
        ("-m model=ridge model.alpha=1,2 trainer.epochs=5", "trainer.epochs has no effect"),
        ("model=strnog", "Did you mean strong"),
        ("experiment=broken", "not valid YAML.*broken.yaml"),
        ("seeds=${sedes}", "'sedes' not found"),
        ("-m seeds=1,2 first_seed=${sedes}", "'sedes' not found"),
        ("~sedes", "'sedes' does not exist"),
        ("model._target_=own_rigde.Shrunk", "No module named 'own_rigde'"),
        ("model._target_=own_ridge.Shrunk model.width=3", "unexpected keyword argument 'width'"),
        ("--resolve", "go with --cfg"),
    ],
)
def test_a_mistake_is_named(cli, project, words, message):
    cli(*TRAIN, "--config-dir", "my conf", *words.split(), "-o", "out", fails=message)
    assert not Path("out").exists()


def test_a_damaged_entry_of_the_cache_is_replaced_and_a_users_cache_is_not_capped(project, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "cache")
    monkeypatch.delenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS")
    monkeypatch.delenv("JAX_COMPILATION_CACHE_MAX_SIZE", raising=False)
    code = """
import pathlib
from cdms_jax.cli import console
with console.session():
    import jax
    def compiled():
        jax.clear_caches()
        jax.jit(jax.lax.sin)(1.0)
    compiled()
    entries = list(pathlib.Path("cache").iterdir())
    for entry in entries:
        entry.write_bytes(b"damaged")
    compiled()
    assert entries and all(entry.read_bytes() != b"damaged" for entry in entries)
    assert jax.config.jax_compilation_cache_max_size == -1
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")


def test_our_own_cache_keeps_its_latest_entries(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.setattr(compiled.platformdirs, "user_cache_path", lambda name: tmp_path)
    monkeypatch.setattr(compiled, "_MOST_BYTES", 250)
    (tmp_path / "compiled").mkdir()
    for age in range(4):
        (entry := tmp_path / "compiled" / str(age)).write_bytes(bytes(100))
        os.utime(entry, (1000 - age, 1000))
    compiled.use_cache()
    assert sorted(entry.name for entry in (tmp_path / "compiled").iterdir()) == ["0", "1"]


def test_the_code_of_a_nested_target_is_part_of_a_job(project):
    step = {"_target_": "own_ridge.Shrunk"}
    values = {"model": {"_target_": "sklearn.pipeline.Pipeline", "steps": [["last", step]]}}
    before = targets.instantiated(values, Path.cwd())["model"].code
    Path("own_ridge.py").write_text(PACKAGE.replace("alpha /", "alpha *"))
    assert targets.instantiated(values, Path.cwd())["model"].code != before


def test_a_networks_settings_can_start_a_linear_model(cli, project):
    Path("settings.yaml").write_text("model: {kind: mlp}\ntrainer: {epochs: 3}\nseeds: 2")
    cli(*TRAIN, "--settings", "settings.yaml", "model=ols", "-o", "run")
    assert settings_in("run")[0]["seeds"] == 2
    cli(*TRAIN, "--settings", "settings.yaml", "model=ols", "trainer.epochs=4", fails="has no effect")


@pytest.mark.parametrize(
    ("words", "group", "expected"),
    [
        ("trainer=huber", "trainer", {"epochs": 3, "loss": "huber"}),
        ("split=leave_one_out", "split", {"inner_folds": 2, "kind": "leave_one_out"}),
        ("experiment=few_inputs", "model", {"width": 32}),
        ("experiment=broad", "model", {"width": 8}),
    ],
)
def test_a_preset_replaces_a_stored_model_and_adds_to_other_groups(cli, project, words, group, expected):
    Path("my conf/experiment/broad.yaml").write_text("# @package _global_\nseeds: 2")
    Path("settings.yaml").write_text(
        "model: {kind: mlp, width: 8}\ntrainer: {epochs: 3}\nsplit: {inner_folds: 2, positions_mm: [0]}"
    )
    printed = cli("train", "--settings", "settings.yaml", words, "-cd", "my conf", "--cfg", "job").out
    assert yaml.safe_load(printed)[group].items() >= expected.items()


def test_each_job_of_a_sweep_keeps_the_stored_model_unless_its_experiment_has_another(cli, project):
    Path("my conf/experiment/broad.yaml").write_text("# @package _global_\nseeds: 2")
    Path("my conf/experiment/plain.yaml").write_text("# @package _global_\ndefaults: [override /model: ols]")
    Path("settings.yaml").write_text("model: {kind: ridge, alpha: 7}")
    cli(*TRAIN, "-m", "--settings", "settings.yaml", "-cd", "my conf", "experiment=choice(broad,plain)", "-o", "sweep")
    models = [one["model"] for one in settings_in("sweep")]
    assert [(one["kind"], one.get("alpha")) for one in models] == [("ridge", 7), ("ols", None)]
