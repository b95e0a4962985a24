"""The collaboration's files, through the commands."""

import re
import subprocess

import h5py
import lz4.frame
import numpy as np
import pandas as pd
import pytest
import uproot

import cdms_jax as cdms
from cdms_jax.extraction.preview import previews
from cdms_jax.extraction.source import ExtractSettings, open_source
from cdms_jax.features import channels_of
from tests import samples

HV_ORDER = [5, 2, 3, 1, 4, 0, 11, 8, 7, 10, 9, 6]  # for each RevD channel number, its place among AS1 to FS2


@pytest.fixture
def cases(data):
    return data / "cases"


def test_a_revd_scan_gives_the_positions_that_its_traces_give_from_hdf5(cli, tmp_path):
    positions = [-40.0, -32.0, -24.0, -16.0, -8.0, 0.0]
    triggers = {"random": 0.1, "test": 0.05}
    cdms.simulate(
        tmp_path / "scan.h5", detector="hv12", positions_mm=positions, events_per_position=60, triggers=triggers
    )
    with h5py.File("scan.h5") as file:
        traces, kinds, times, y = (file[name][:] for name in ("traces", "trigger_type", "time", "y"))
    runs = np.split(np.arange(len(traces)), len(positions))
    files = [f"51230216_12000{number}_F0001.mid.lz4" for number in range(len(runs))]
    for name, rows in zip(files, runs, strict=True):
        raw = samples.revd_file(
            traces[rows][:, HV_ORDER], detector_type=710, trigger_types=kinds[rows], times=times[rows]
        )
        (tmp_path / name).write_bytes(lz4.frame.compress(raw))
    pd.DataFrame({"file": files, "y": positions}).to_csv("labels.csv", index=False)

    for name, inputs, labels in (("revd", files, ["--labels", "labels.csv"]), ("hdf5", ["scan.h5"], [])):
        cli("extract", *inputs, *labels, "-o", f"{name}.parquet")
        cli("select", f"{name}.parquet", "-o", f"{name}_clean.parquet")
        cli("train", f"{name}_clean.parquet", "-o", name)
        cli("predict", name, *inputs, "-o", f"{name}.root")

    with uproot.open("revd.root") as file:
        friend = file["events"].arrays(library="np")
        assert "cdms_jax" in file
    physics = kinds == 1
    np.testing.assert_array_equal(friend["trigger_type"], kinds)
    np.testing.assert_array_equal(friend["series"], np.repeat(51230216120000 + np.arange(len(runs)), len(runs[0])))
    np.testing.assert_array_equal(friend["event_number"], np.tile(10000 + runs[0], len(runs)))
    assert friend["flag_mask"][~physics].all()
    assert cdms.read_table("revd.parquet")["y"].isna().tolist() == (~physics).tolist()
    np.testing.assert_allclose(friend["y_pred"], cdms.read_table("hdf5.root")["y_pred"], atol=0.1)
    usable = friend["flag_mask"] == 0
    assert usable.sum() > 0.8 * physics.sum()
    assert np.sqrt(np.mean((friend["y_pred"] - y)[usable] ** 2)) < 2


def test_a_reader_that_stops_listening_does_not_cost_the_table(traces, tmp_path):
    np.save(tmp_path / "a.npy", traces)
    words = samples.command("extract", tmp_path / "a.npy", "-o", tmp_path / "a.csv", "amplitudes=false")
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
    assert len(cdms.read_table(tmp_path / "a.csv")) == len(traces)


@pytest.mark.parametrize(
    ("name", "channels", "flags"),
    [
        ("odd_samples.mid.gz", ["BS1", "CS1", "DS1", "FS1"], [""] * 3),
        ("trigger_types.mid.gz", ["BS1", "CS1", "DS1", "FS1"], ["test_signal"] * 2 + [""] * 2 + ["test_signal"]),
        ("revc_stale.mid.gz", list("ABCDEFGH"), ["", "not_read_out", ""]),
        ("tes_adc2.hdf5", ["L", "R"], [""] * 3),
        ("tes_one.hdf5", ["MV4025LEFT"], [""] * 3),
        ("tes_ttl.hdf5", ["L", "R"], [""] * 3),
        ("uproot_default_traces.root", list("ABCD"), [""] * 3),
        ("vector_traces.root", list("AB"), [""] * 3),
        ("zstd.h5", list("ABCDF"), [""] * 4),
    ],
)
def test_the_shared_traces(cases, name, channels, flags):
    table = cdms.extract(cases / name, amplitudes=False)
    assert (list(channels_of(table.columns)), table["flags"].tolist()) == (channels, flags)
    assert table[table["flags"] == ""].filter(regex="^P").notna().all(axis=None)


def test_the_shared_revd_files_agree(cases):
    plain, packed = (samples.read_traces(cases / name)[1] for name in ("plain.mid", "plain.mid.lz4"))
    np.testing.assert_array_equal(plain, packed)
    heights = []
    for name in ("without_ch0.mid.gz", "without_ch5.mid.gz"):
        traces, events, _ = samples.read_traces(cases / name)
        heights.append(pd.Series(np.ptp(events[0], axis=1) // 100, traces.stated.channels))
    assert (heights[0] - heights[1]).dropna().tolist() == [0] * 10
    assert (heights[0]["AS1"], heights[1]["FS1"]) == (15, 10)


def test_the_shared_files_that_are_refused(cases, cli):
    cli("extract", cases / "one_detector_an_event.mid.gz", "-o", "a.csv", fails="detectors 1, 2, 3")
    cli("extract", cases / "tes_continuous.hdf5", "-o", "a.csv", fails="must be triggered first")


def test_the_shared_tables(cases):
    plain = cdms.read_table(cases / "uproot_default_table.root")
    run = cdms.train(plain, model="ols")
    processed = run.predict(cases / "rq.root")
    np.testing.assert_allclose(processed["y_pred"], run.predict(plain)["y_pred"], atol=1e-3)
    labels = pd.DataFrame({"event_number": processed["event_number"], "y": plain["y"]})
    again = cdms.train(cases / "rq.root", labels=labels, model="ols")
    np.testing.assert_allclose(again.predictions["y_pred"], run.predictions["y_pred"], atol=1e-3)
    flags = cdms.train(cases / "failed_walk.csv", model="ols").predictions["flags"]
    assert np.flatnonzero(flags == "missing_value").tolist() == list(range(0, 780, 100))


def test_inspect_counts_triggers_names_dead_channels_and_times_no_noise(cli, tmp_path):
    raw = samples.noisy_events(12, channels=5)
    raw[:2] = samples.noisy_events(2, channels=5, height=0)
    raw[:, 4] = 9000
    path = tmp_path / "a.mid"
    path.write_bytes(samples.revd_file(raw, detector_type=710, trigger_types=[2, 1, 6, *[1] * 9]))
    printed = cli("inspect", path, "-o", "a.html").out
    assert "10 physics, 1 random before the run, 1 test signal before the run" in printed
    assert re.search(r"dead channels +ES1 ", printed)
    assert "Event 3: clean. Dead, and not drawn: ES1." in (tmp_path / "a.html").read_text()
    with open_source(path, ExtractSettings()) as source:
        timed = [np.isfinite(event.crossings).sum() for event in previews(source, None, [0, 1, 3])]
    assert timed == [0, 0, 4 * 16]
