"""What can be checked of the GPU path, and of several devices, on a CPU."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest

import cdms_jax as cdms
from cdms_jax import runtime
from cdms_jax.evaluation.scoring import score_kernel
from cdms_jax.models import takes_trainer
from scripts.benchmarks.traffic import accelerator_path, forget_kernels
from tests import samples

ROOT = Path(__file__).parents[1]


def quick(model):
    trainer = {"epochs": 2} if takes_trainer(model) else {}
    return {"model": model, "features": "reduced", "trainer": trainer, "split": {"inner_folds": 0}}


def assert_fit_for_cuda(traffic):
    """Every program lowers for CUDA, with no host callback and no product that may use TF32."""
    products = 0
    for (kernel, _), (shapes, in_float64) in traffic.programs.items():
        with jax.enable_x64(in_float64):
            text = jax.export.export(kernel, platforms=["cuda"])(*shapes).mlir_module()
        assert not re.search("callback|infeed|outfeed", text)
        for line in re.findall(r"stablehlo\.(?:dot_general|convolution).*", text):
            assert "HIGHEST, HIGHEST" in line, line
            products += 1
    assert products


def test_the_accelerators_extraction_gives_the_same_answers_and_moves_little(traces, table):
    with accelerator_path() as count:
        result, traffic = count(lambda: cdms.extract(traces, calibration=table))
    assert_fit_for_cuda(traffic)
    assert traffic.calls == 2
    assert traffic.bytes_in < 8 * traces.nbytes + 2**22  # integers, padded to one of a few sizes, and the filters
    columns = table.filter(regex=r"^P.([rf]\d\d|amp0?)$").columns
    np.testing.assert_allclose(result[columns], table[columns][::13], rtol=1e-4, atol=5e-9)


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
def test_the_accelerators_training_gives_the_same_answers(table, model):
    settings = quick(model) | ({"features": "auto"} if model == "blend" else {})
    expected = cdms.train(table, **settings).predictions
    with accelerator_path() as count:
        run, traffic = count(lambda: cdms.train(table, **settings))
    assert_fit_for_cuda(traffic)
    np.testing.assert_allclose(run.predictions[["y_pred", "y_sigma"]], expected[["y_pred", "y_sigma"]], atol=2e-3)


@pytest.mark.parametrize("model", ["blend", "ridge", "dnn2"])
def test_the_accelerators_calls_grow_with_neither_seeds_nor_folds_nor_positions(model):
    def job(positions, **more):
        table = samples.linear_table(positions, 200 // positions, features=3)
        return lambda: cdms.train(table, **quick(model) | {"features": samples.own_features(table)} | more)

    with accelerator_path() as count:
        small = count(job(5, seeds=3, split={"inner_folds": 2}))[1]
        large = count(job(8, seeds=6, split={"name": "leave_one_out", "inner_folds": 3}))[1]
    assert large.calls <= small.calls <= 20
    assert len(large.programs) <= 12
    assert large.bytes_in < 2**22


def test_threads_that_start_together_share_their_kernels(traces, table, monkeypatch):
    built = []
    compile_sharded = runtime.compile_sharded

    def slowly(function, **options):
        built.append(function.__name__)
        time.sleep(0.1)
        return compile_sharded(function, **options)

    forget_kernels()
    monkeypatch.setattr(runtime, "compile_sharded", slowly)
    cdms.extract(np.tile(traces, (20, 1, 1)), calibration=table)
    assert built == ["mapped", "mapped"]
    cdms.train(table)
    assert built.count("fit_all") == 2  # one for times, and one for waveforms
    assert built.count("score_tiles") == 1


def test_loading_orbax_and_flax_voids_no_compiled_program():
    code = """
from cdms_jax import runtime
traced = []
kernel = runtime.compile_sharded(lambda *arguments: traced.append(arguments))
kernel(1, 2)
import flax.linen, orbax.checkpoint
kernel(1, 2)
assert len(traced) == 1
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_table_of_another_length_is_scored_by_the_same_program():
    score_kernel.cache_clear()
    for events in (30, 40):
        table = samples.linear_table(5, events, features=3)
        run = cdms.train(table, model="ridge", features=samples.own_features(table))
    assert score_kernel(run.predictor.model.for_prediction())._cache_size() == 1


def test_a_mapped_loop_can_share_one_condition():
    flags = np.array([[False, False], [False, True]])
    shared = jax.vmap(jax.vmap(runtime.any_mapped, out_axes=None), out_axes=None)
    assert shared(flags)
    assert not shared(np.zeros_like(flags))


def test_a_device_that_runs_out_of_memory_gets_smaller_batches():
    sizes = []

    def run(members, most=5):
        sizes.append(len(members))
        if len(members) > most:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return 2 * members

    assert runtime.over_groups(run, 50, 16).tolist() == list(range(0, 100, 2))
    assert set(sizes) == {16, 8, 4}
    with pytest.raises(cdms.CdmsError, match="too little free memory"):
        runtime.over_groups(lambda members: run(members, most=0), 50, 16)


@pytest.mark.parametrize("model", ["blend", {"name": "ridge", "pca": 0.99}, "pruned"], ids=str)
def test_no_cpu_kernel_makes_a_batched_lapack_call(table, model, monkeypatch):
    """Two of them at once deadlock on two cores."""
    calls, in_float64 = [], runtime.in_float64

    def recording(kernel, *arguments):
        with jax.enable_x64(True):
            calls.extend(re.findall(r"custom_call @lapack.*", kernel.lower(*arguments).as_text()))
        return in_float64(kernel, *arguments)

    monkeypatch.setattr(runtime, "in_float64", recording)
    cdms.train(table, **quick(model) | {"features": "auto"})
    assert calls or not runtime.on_cpu()
    assert not [call for call in calls if re.search(r"tensor<(\d+x){3,}f64>", call)]


def test_four_devices_give_the_results_of_one(simulated_file, table, tmp_path):
    """780 events and 7 or 3 seeds do not divide evenly among them."""
    jobs = [quick(model) | {"seeds": seeds} for model, seeds in (("lasso", 7), ("dnn2", 7), ("blend", 3))]
    jobs[-1]["features"] = "timing"  # whose program for one device other tests need too
    cdms.write_table(table, tmp_path / "one.parquet")
    code = f"""
import jax, cdms_jax as cdms
assert jax.local_device_count() == 4
cdms.write_table(cdms.extract({str(simulated_file)!r}), "four.parquet")
for settings in {jobs}:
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
    for settings in jobs:
        four = cdms.read_table(tmp_path / f"{settings['model']}.parquet")
        np.testing.assert_allclose(four["y_pred"], cdms.train(table, **settings).predictions["y_pred"], atol=1e-4)


def test_fully_optimised_kernels_give_the_results_that_the_tests_see(traces, table, tmp_path):
    """Every other test compiles with few optimisations."""
    np.save(tmp_path / "traces.npy", traces)
    cdms.write_table(table, tmp_path / "table.parquet")
    code = f"""
import cdms_jax as cdms
cdms.write_table(cdms.extract("traces.npy", calibration="table.parquet"), "measured.parquet")
cdms.write_table(cdms.train("table.parquet", **{quick("dnn2")}).predictions, "placed.parquet")
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=os.environ | {"XLA_FLAGS": ""}, check=True)
    measured = cdms.read_table(tmp_path / "measured.parquet")
    columns = table.filter(regex=r"^P.([rf]\d\d|amp0?)$").columns
    assert measured["flags"].tolist() == table["flags"][::13].tolist()
    np.testing.assert_allclose(measured[columns], table[columns][::13], rtol=1e-4, atol=5e-9)
    expected = cdms.train(table, **quick("dnn2")).predictions["y_pred"]
    np.testing.assert_allclose(cdms.read_table(tmp_path / "placed.parquet")["y_pred"], expected, atol=2e-3)


def test_the_gpu_check_runs():
    result = subprocess.run(
        [sys.executable, ROOT / "scripts/gpu_check.py", "--rehearse"], capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("\nok  ") == 8
