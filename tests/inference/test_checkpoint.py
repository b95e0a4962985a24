import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import cdms_jax as cdms
from cdms_jax import CdmsError
from cdms_jax.inference import checkpoint

STORED = Path(__file__).parents[1] / "data"


@pytest.fixture
def copy(ridge_run, tmp_path):
    return shutil.copytree(ridge_run, tmp_path / "copy")


@pytest.mark.parametrize(
    "folder", sorted(STORED.glob("format_*/*/")), ids=lambda path: f"{path.parent.name}-{path.name}"
)
def test_runs_of_every_released_format_open_whole(folder, tmp_path):
    run, table = cdms.load(folder), cdms.read_table(folder.parent / "features.parquet")
    expected = pd.read_csv(folder / "predictions.csv")
    np.testing.assert_allclose(run.predict(table)[["y_pred", "y_sigma"]], expected[["y_pred", "y_sigma"]], atol=1e-4)
    raw = run.predict(folder.parent / "traces.npz")
    np.testing.assert_allclose(raw["y_pred"], expected["y_pred"][: len(raw)], atol=1e-2)
    assert cdms.load(run.save(tmp_path / "again")).metrics == run.metrics


def test_the_current_format_has_stored_runs():
    assert list(STORED.glob(f"format_{checkpoint.FORMAT_VERSION}/*/metrics.json"))


def test_raw_traces_are_measured_exactly_as_in_training(simulated_file, traces, tmp_path):
    table = cdms.extract(simulated_file, pulses={"lowpass_hz": 30e3})
    run = cdms.load(cdms.train(table, model="ridge", features="full").save(tmp_path / "run"))
    np.testing.assert_allclose(run.predict(traces[5:6])["y_pred"], run.predict(table)["y_pred"][65], atol=1e-9)
    with pytest.raises(CdmsError, match="another low-pass filter"):
        run.predict(cdms.extract(traces))
    with pytest.raises(CdmsError, match="other templates"):
        run.predict(cdms.extract(traces, pulses={"lowpass_hz": 30e3}))


def test_traces_that_do_not_fit_the_model_are_refused(ridge_run, traces):
    run = cdms.load(ridge_run)
    for raw, options, message in (
        (traces[:, :4], {}, "4 unnamed channels"),
        (traces, {"channels": "ABCDE"}, "lacks the channel F"),
        (traces, {"sample_rate_hz": 625e3}, "sample rate of 625000 Hz"),
        (traces.transpose(0, 2, 1), {}, "swapped"),
    ):
        with pytest.raises(CdmsError, match=message):
            run.predict(raw, **options)


def test_prediction_reuses_the_channel_map_of_training(simulated_file, tmp_path):
    with h5py.File(simulated_file) as file:
        np.savez(
            tmp_path / "swapped.npz", traces=file["traces"][:][:, [0, 1, 3, 2, 4]], y=file["y"][:], channels="ABCDF"
        )
        np.savez(tmp_path / "other.npz", traces=file["traces"][:9], channels="FDCBA")
    table = cdms.extract(tmp_path / "swapped.npz", channels="ABCDF", detector={"inputs": [0, 1, 3, 2, 4]})
    run = cdms.train(table, model="ridge")
    np.testing.assert_allclose(run.predict(tmp_path / "swapped.npz")["y_pred"], run.predictions["y_pred"], atol=1e-4)
    with pytest.raises(CdmsError, match="not clear which"):
        run.predict(tmp_path / "other.npz")


def test_a_model_of_a_plain_table_takes_traces_for_times_but_not_for_amplitudes(table, traces):
    table = table.drop(columns="measured_with")
    table.attrs = {}
    run = cdms.train(table, model="ridge")
    np.testing.assert_allclose(run.predict(traces)["y_pred"], run.predictions["y_pred"][::13], atol=1e-4)
    with pytest.raises(CdmsError, match="templates it does not have"):
        cdms.train(table, model="ridge", features="full").predict(traces)


@pytest.mark.parametrize("damage", ["flipped", "truncated", "deleted", "renamed_feature"])
def test_a_damaged_checkpoint_is_recognised(copy, damage):
    largest = max(
        (path for path in (copy / "model/arrays").rglob("*") if path.is_file()), key=lambda path: path.stat().st_size
    )
    content, description = bytearray(largest.read_bytes()), copy / "model/model.json"
    content[len(content) // 2] ^= 0x10
    if damage == "deleted":
        largest.unlink()
    elif damage == "renamed_feature":
        description.write_text(description.read_text().replace("PCr40", "PCr41"))
    else:
        largest.write_bytes(content if damage == "flipped" else content[:100])
    with pytest.raises(CdmsError, match="damaged"):
        cdms.load(copy)


def test_a_newer_format_asks_for_an_upgrade(copy):
    description = copy / "model/model.json"
    description.write_text(json.dumps(json.loads(description.read_text()) | {"format_version": 99}))
    with pytest.raises(CdmsError, match=r"version 99.*Upgrade"):
        cdms.load(copy)


def test_opening_a_run_runs_no_code_from_it(copy, table, tmp_path, cli):
    made = tmp_path / "made"
    (copy / "settings.yaml").write_text(f"model:\n  kind: ridge\n  _target_: os.mkdir\n  path: {made}\n")
    assert cdms.load(copy).predict(table)["y_pred"].notna().all()
    cli("train", "--settings", copy / "settings.yaml", fails="no settings.yaml of a run")
    (copy / "settings.yaml").write_text(f"model: !!python/object/apply:os.mkdir ['{made}']\n")
    with pytest.raises(CdmsError, match=r"settings\.yaml"):
        cdms.load(copy)
    assert not made.exists()


def test_a_first_release_model_of_cdmsbats_columns_takes_label_names():
    description = {"format_version": 1, "features": ["PAWKr10", "PBWKf20"], "reference_channel": "AWK"}
    assert checkpoint._features_in(description) == (("PAr10", "PBf20"), "A")


def test_a_loaded_run_never_reads_the_results_of_one_that_replaced_it(copy, table):
    loaded = cdms.load(copy)
    cdms.train(table, model="ridge", seeds=2, first_seed=5).save(copy, overwrite=True)
    for late in ("predictions", "trials"):
        with pytest.raises(CdmsError, match="replaced by another run since it was loaded"):
            getattr(loaded, late)


def test_extraction_never_writes_over_the_run_that_calibrates_it(copy, simulated_file, cli):
    own = copy / "predictions.csv"
    cli("extract", simulated_file, "--calibration", copy, "-o", own, "--overwrite", fails="would overwrite the input")
