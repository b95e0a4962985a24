import h5py
import numpy as np
import pandas as pd
import pytest

import cdms_jax as cdms
from cdms_jax import CdmsError
from cdms_jax.extraction import measuring
from cdms_jax.extraction.source import ExtractSettings
from cdms_jax.features import feature_names
from cdms_jax.io import journal
from cdms_jax.pulses import batch
from cdms_jax.pulses.settings import PulseSettings, windows_for
from cdms_jax.workflows.extract import extract_to_file
from tests import samples


def test_the_table_has_the_published_columns(table, scan):
    assert set(scan) - {"Row"} <= set(table)
    assert table["event"].tolist() == list(range(780))
    assert (table["PAr20"] == 0).all()
    assert [len(feature_names(name, tuple("ABCDF"))) for name in ("reduced", "timing", "full")] == [19, 79, 84]


def test_a_run_compiles_once(tmp_path):
    raw = samples.noisy_events(450, channels=5, samples=3000).astype(np.uint16)
    for name, part in (("a.npy", raw[:301]), ("b.npy", raw[301:])):
        np.save(tmp_path / name, part)
    kernels = (batch.timing_kernel, batch.fitting_kernel)
    for kernel in kernels:
        kernel.cache_clear()
    table = cdms.extract([tmp_path / "a.npy", tmp_path / "b.npy"])
    assert table.groupby("file")["event"].max().tolist() == [300, 148]
    windows = windows_for(PulseSettings(), samples=3000, sample_rate_hz=1.25e6, trigger=500)
    assert [(kernel.cache_info().currsize, kernel(windows)._cache_size()) for kernel in kernels] == [(1, 1)] * 2


def test_channel_maps(traces, tmp_path):
    expected = cdms.extract(traces, amplitudes=False)
    wired = np.concatenate([traces[:, ::-1], 0 * traces[:, :1]], axis=1)
    by_number = cdms.extract(wired, detector={"name": "paper", "inputs": [4, 3, 2, 1, 0]}, amplitudes=False)
    np.savez(tmp_path / "named.npz", traces=wired, channels=list("FDCBAE"))
    by_name = cdms.extract(tmp_path / "named.npz", detector="paper", amplitudes=False)
    for table in (by_number, by_name):
        assert table.drop(columns="measured_with").equals(expected.drop(columns="measured_with"))
    with pytest.raises(CdmsError, match=r"6 channels.*detector\.inputs"):
        cdms.extract(wired, detector="paper")


def test_settings_beat_the_file_which_beats_the_defaults(traces, tmp_path):
    np.savez(tmp_path / "a.npz", traces=traces, sample_rate=2.5e6)
    options = {"pulses": {"lowpass_hz": None}, "amplitudes": False}
    usual, stated = cdms.extract(traces, **options), cdms.extract(tmp_path / "a.npz", **options)
    assert stated["PCr50"].median() == pytest.approx(usual["PCr50"].median() / 2, rel=0.01)
    assert cdms.extract(tmp_path / "a.npz", sample_rate_hz=1.25e6, **options).equals(usual)


def test_labels_give_each_file_its_position_and_time(traces, tmp_path):
    files = [tmp_path / "raw" / f"run{number}.npy" for number in (1, 11)]
    files[0].parent.mkdir()
    for number, path in enumerate(files):
        np.save(path, traces[number::2])
    labels = tmp_path / "labels.csv"
    labels.write_text("Source log\nFile;Y;Time\nraw/run11.npy;-9,988;1970-01-01 01:00\nrun1.npy;0;1970-01-02\n")
    table = cdms.extract(files, labels=labels)
    assert table.groupby("file", sort=False)[["y", "time"]].first().to_numpy().tolist() == [[0, 86400], [-9.988, 3600]]
    labels.write_text("file,y\nrun11.npy,3\n")
    with pytest.raises(CdmsError, match=r"labels\.csv: has no row for .*run1\.npy"):
        cdms.extract(files, labels=labels)


def test_files_of_different_detectors_are_not_mixed(traces, tmp_path):
    np.savez(tmp_path / "a.npz", traces=traces)
    np.savez(tmp_path / "b.npz", traces=traces, sample_rate=625e3)
    with pytest.raises(CdmsError, match=r"b\.npz: .*625000 Hz"):
        cdms.extract([tmp_path / "a.npz", tmp_path / "b.npz"])


def test_a_stopped_extraction_resumes_with_the_same_result(simulated_file, table, tmp_path, monkeypatch):
    monkeypatch.setattr(measuring, "_EVENTS_A_PART", 1)
    put, puts = journal.Journal.put, []

    def interrupted(self, name, value):
        puts.append(name)
        if len(puts) == 3:
            raise KeyboardInterrupt
        put(self, name, value)

    monkeypatch.setattr(journal.Journal, "put", interrupted)
    with pytest.raises(KeyboardInterrupt):
        extract_to_file([simulated_file], tmp_path / "a.parquet", ExtractSettings())
    assert not (tmp_path / "a.parquet").exists()
    extract_to_file([simulated_file], tmp_path / "a.parquet", ExtractSettings())
    assert [puts.count(name) for name in puts[:3]] == [1, 1, 2]
    pd.testing.assert_frame_equal(cdms.read_table(tmp_path / "a.parquet"), table, check_exact=True, check_dtype=False)
    assert [path.name for path in tmp_path.iterdir()] == ["a.parquet"]


@pytest.mark.parametrize("shape", [(10, 5, 2**30), (10, 100, 2**19), (10, 2000, 4096)], ids=str)
def test_traces_past_the_limits_are_refused_unread(tmp_path, shape):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("traces", shape, np.uint16, chunks=(1, 1, 1024))
    with pytest.raises(CdmsError, match=r"limit|at most 128"):
        cdms.extract(tmp_path / "a.h5")


def test_a_sample_rate_in_kilohertz_is_refused(traces):
    with pytest.raises(cdms.CdmsError, match="Hz"):
        cdms.extract(traces, sample_rate_hz=1250)


@pytest.fixture(scope="module")
def weak_traces(tmp_path_factory):
    path = tmp_path_factory.mktemp("weak") / "weak.h5"
    cdms.simulate(path, events_per_position=8, lines_kev=[0.3])
    with h5py.File(path) as file:
        return file["traces"][:]


@pytest.mark.parametrize("inverted", [[2], [0, 1, 2, 3, 4]])
def test_weak_pulses_keep_their_sign_in_channels_inverted_since_the_calibration(table, weak_traces, inverted):
    traces = weak_traces.copy()
    traces[:, inverted] = 16000 - traces[:, inverted]
    changed, usual = (cdms.extract(some, calibration=table)["PCamp0"] for some in (traces, weak_traces))
    np.testing.assert_allclose(changed, usual, atol=0.05)


def test_a_sagging_baseline_inverts_no_channel(table, weak_traces):
    traces = weak_traces.copy()
    traces[:, 2] -= np.linspace(0, 20, traces.shape[2]).round().astype(traces.dtype)
    assert (cdms.extract(traces, calibration=table)["PCamp0"] > 0).mean() > 0.95
