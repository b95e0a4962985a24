"""What can be checked of the GPU path, and of several devices, on a CPU."""

import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import cdms_jax as cdms
from cdms_jax import runtime
from cdms_jax.models import takes_trainer

ROOT = Path(__file__).parents[1]


def quick(model):
    trainer = {"epochs": 2} if takes_trainer(model) else {}
    return {"model": model, "features": "reduced", "trainer": trainer, "split": {"inner_folds": 0}}


def clear_kernels():
    for name, module in list(sys.modules.items()):
        for value in vars(module).values() if name.startswith("cdms_jax.") else ():
            if hasattr(value, "cache_clear"):
                value.cache_clear()


@pytest.fixture
def for_cuda(monkeypatch):
    """Takes the accelerator's branches, and collects every kernel that runs, lowered for CUDA."""
    lowered, compile_sharded = [], runtime.compile_sharded

    def recording(function, **options):
        kernel = compile_sharded(function, **options)

        def call(shared, batch):
            exported = jax.export.export(kernel, platforms=["cuda"])(shared, batch)  # refuses host callbacks
            lowered.append(exported)
            return kernel(shared, batch)

        return call

    clear_kernels()
    monkeypatch.setattr(runtime, "on_cpu", lambda: False)
    monkeypatch.setattr(runtime, "batch_size", lambda item_bytes, cpu, most: min(most, 400))
    monkeypatch.setattr(runtime, "compile_sharded", recording)
    yield lowered
    clear_kernels()


def assert_exact_and_on_device(lowered):
    products = 0
    for exported in lowered:
        text = exported.mlir_module()
        assert not re.search("callback|infeed|outfeed", text)
        for line in re.findall(r"stablehlo\.(?:dot_general|convolution).*", text):
            assert "HIGHEST, HIGHEST" in line, line
            products += 1
    assert products


def test_extraction_lowers_for_cuda_with_integer_input_and_the_same_answers(traces, table, for_cuda):
    result = cdms.extract(traces, calibration=table)
    assert_exact_and_on_device(for_cuda)
    assert for_cuda[0].in_avals[-1].dtype == np.uint16
    columns = table.filter(regex=r"^P.([rf]\d\d|amp)$").columns
    np.testing.assert_allclose(result[columns], table[columns][::13], rtol=1e-5, atol=5e-9)


@pytest.mark.parametrize(
    "model",
    [
        "blend",
        {"name": "ridge", "pca": 0.99},
        "lasso",
        "pruned",
        "dnn2",
        {"name": "conv_gru", "filters": 4, "units": 4, "width": []},
    ],
    ids=str,
)
def test_models_lower_for_cuda(table, model, for_cuda):
    assert np.isfinite(cdms.train(table, **quick(model)).metrics["rmse_mm"]["held_out"]).all()
    assert len(for_cuda) >= 3
    assert_exact_and_on_device(for_cuda)


@pytest.mark.parametrize("model", ["blend", {"name": "ridge", "pca": 0.99}, "pruned"], ids=str)
def test_no_cpu_kernel_makes_a_batched_lapack_call(table, model, monkeypatch):
    """Two of them at once deadlock on two cores."""
    calls, in_float64 = [], runtime.in_float64

    def recording(kernel, *arguments):
        with jax.enable_x64(True):
            calls.extend(re.findall(r"custom_call @lapack.*", kernel.lower(*arguments).as_text()))
        return in_float64(kernel, *arguments)

    monkeypatch.setattr(runtime, "in_float64", recording)
    cdms.train(table, **quick(model))
    assert calls or not runtime.on_cpu()
    assert not [call for call in calls if re.search(r"tensor<(\d+x){3,}f64>", call)]


def test_four_devices_give_the_results_of_one(simulated_file, table, tmp_path):
    """780 events and 7 or 3 seeds do not divide evenly among them."""
    jobs = {"lasso": 7, "dnn2": 7, "blend": 3}
    cdms.write_table(table, tmp_path / "one.parquet")
    code = f"""
import jax, cdms_jax as cdms
assert jax.local_device_count() == 4
cdms.write_table(cdms.extract({str(simulated_file)!r}), "four.parquet")
for settings in {[quick(model) | {"seeds": seeds} for model, seeds in jobs.items()]}:
    cdms.write_table(cdms.train("one.parquet", **settings).predictions, settings["model"] + ".parquet")
"""
    subprocess.run(
        [sys.executable, "-c", code],
        cwd=tmp_path,
        env=os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"},
        check=True,
    )
    four = cdms.read_table(tmp_path / "four.parquet")
    assert four["flags"].tolist() == table["flags"].tolist()
    for columns, tolerance in (("^P(?!.chi2)", 1e-5), ("chi2", 1e-3)):  # χ² is a difference of two large float32 sums
        np.testing.assert_allclose(four.filter(regex=columns), table.filter(regex=columns), rtol=tolerance, atol=1e-11)
    for model, seeds in jobs.items():
        one = cdms.train(table, seeds=seeds, **quick(model)).predictions
        np.testing.assert_allclose(cdms.read_table(tmp_path / f"{model}.parquet")["y_pred"], one["y_pred"], atol=1e-4)


def test_the_gpu_check_runs():
    result = subprocess.run(
        [sys.executable, ROOT / "scripts/gpu_check.py", "--rehearse"], capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("\nok  ") == 18
