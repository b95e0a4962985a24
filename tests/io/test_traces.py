import gzip
import struct

import h5py
import numpy as np
import pytest
import uproot

import cdms_jax as cdms
from cdms_jax import CdmsError
from cdms_jax.io.traces import ReadSettings, open_traces
from tests import samples

RAW = samples.noisy_events(10, channels=4, samples=2048).astype(np.uint16)
Y = np.linspace(-30, 0, 10)


def read(path, size=3, **settings):
    with open_traces(path, ReadSettings(**settings)) as traces:
        batches = [load() for load in traces.loaders(size)]
    return traces, [event for batch in batches for event in batch.traces], batches


def write_hdf5(path, dataset="traces"):
    with h5py.File(path, "w") as file:
        file.create_dataset(dataset, data=RAW, chunks=(4, 4, 2048), compression="gzip").parent["y"] = Y
        file.attrs.update(sample_rate=625e3, channels=np.array(list("FCDA"), "S"), pretrigger_samples=490)


def write_contiguous(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["before"] = np.arange(77, dtype=np.uint8)
        file["traces"] = RAW.astype(">u2")


def write_root(path, branches):
    with uproot.recreate(path) as file:
        file.mktree("events", {name: np.dtype((one.dtype, one.shape[1:])) for name, one in branches.items()}).extend(
            branches
        )


WRITERS = {
    "a.npy": lambda path: np.save(path, RAW),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(RAW)),
    "a.npz": lambda path: np.savez_compressed(path, traces=RAW, y=Y),
    "fortran.npz": lambda path: np.savez(path, traces=np.asfortranarray(RAW)),
    "a.H5": write_hdf5,
    "contiguous.h5": write_contiguous,
    "c.mid": lambda path: path.write_bytes(samples.revc_file(RAW)),
    "d.mid.gz": lambda path: path.write_bytes(gzip.compress(samples.revd_file(RAW))),
    "one.root": lambda path: write_root(path, {"traces": RAW, "y": Y}),
    "each.root": lambda path: write_root(path, {f"P{name}": RAW[:, row] for row, name in enumerate("ABCD")}),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_samples_written(tmp_path, name):
    WRITERS[name](tmp_path / name)
    np.testing.assert_array_equal(read(tmp_path / name)[1], RAW)


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_of_other_bytes_is_named_in_the_error(tmp_path, name):
    (tmp_path / name).write_bytes(b"not what its name says" * 40)
    with pytest.raises(CdmsError, match=name):
        read(tmp_path / name)


def test_what_a_file_states_is_read(tmp_path):
    write_hdf5(tmp_path / "a.h5", "raw/run7/waves")
    with pytest.raises(CdmsError, match=r"traces\.dataset.*raw/run7/waves"):
        read(tmp_path / "a.h5")
    traces, _, batches = read(tmp_path / "a.h5", dataset="raw/run7/waves")
    np.savez(tmp_path / "a.npz", traces=RAW, sample_rate=625e3, channels="FCDA", pretrigger_samples=[490])
    for stated in (traces.stated, read(tmp_path / "a.npz")[0].stated):
        assert (stated.channels, stated.sample_rate_hz, stated.pretrigger_samples) == (tuple("FCDA"), 625e3, 490)
    np.testing.assert_array_equal(np.concatenate([batch.columns["y"] for batch in batches]), Y)


def test_a_time_axis_and_odd_channel_names_are_no_obstacle(tmp_path):
    np.savez(tmp_path / "a.npz", traces=RAW, time=np.arange(2048) * 0.8e-6, channels=["PA", "PBS1", "ch-3", "Pad"])
    traces, _, batches = read(tmp_path / "a.npz")
    assert (traces.stated.channels, batches[0].columns) == (("A", "BS1", "CH_3", "PAD"), {})
    np.savez(tmp_path / "b.npz", traces=RAW, y=Y[:-1])
    with pytest.raises(CdmsError, match="y must hold one number for each of the 10 events"):
        read(tmp_path / "b.npz")


def test_real_revc_records_are_exactly_the_hdf5_traces(data):
    np.testing.assert_array_equal(read(data / "traces/umn_run68_revc.mid.gz")[1], read(data / "traces/umn_run68.h5")[1])


def test_real_revd_file_reads_whole(data):
    path = data / "traces/51230216_125838_F0001.mid.gz"
    traces, events, _ = read(path)
    assert (np.shape(events), traces.stated.sample_rate_hz, traces.notes) == ((2, 12, 32768), 625e3, {})
    stored = gzip.decompress(path.read_bytes())
    assert all(trace.tobytes() in stored for trace in events[0])
    assert all(trace[16384 : 16384 + 1024].tobytes() in stored for trace in events[1])
    assert len(cdms.extract(path)) == 2


def test_revd_with_two_detectors_needs_a_choice(tmp_path):
    (tmp_path / "a.mid").write_bytes(samples.revd_file(RAW, detectors=(1, 4)))
    with pytest.raises(CdmsError, match="detector_id"):
        read(tmp_path / "a.mid")
    np.testing.assert_array_equal(read(tmp_path / "a.mid", detector_id=4)[1], RAW + 3)


def test_events_of_another_length_keep_their_rows(tmp_path):
    longer = samples.noisy_events(1, channels=4, samples=4096).astype(np.uint16)
    (tmp_path / "a.mid").write_bytes(samples.revd_file([*RAW[:5], *longer, *RAW[5:]]))
    assert cdms.extract(tmp_path / "a.mid")["flags"].tolist() == [""] * 5 + ["no_template:A+B+C+D"] + [""] * 5


@pytest.mark.parametrize("name", ["c.mid", "d.mid.gz", "a.npy"])
def test_a_truncated_file_gives_its_whole_events_and_says_so(tmp_path, name, caplog):
    path = tmp_path / name
    WRITERS[name](path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 65 // 100])
    np.testing.assert_array_equal(read(path)[1], RAW[:6])
    assert len(cdms.extract(path, amplitudes=False)) == 6
    assert f"{name}: is truncated" in caplog.text


def test_pytesdaq_agrees_with_pytesio(tmp_path):
    import pytesio

    counts = (RAW[:, :2].astype(int) - 9000).astype(np.int16)
    adc = {
        "sample_rate": 1250000,
        "nb_samples": 2048,
        "nb_samples_pretrigger": 500,
        "nb_channels": 2,
        "adc_channel_indices": np.array([3, 1]),
        "adc_conversion_factor": np.array([[0.01, 2e-4, 0, 0], [0.02, 3e-4, 0, 0]]),
        "voltage_range": np.array([[-5.0, 5], [-5, 5]]),
        "connection3": ["detector:PAS1", "tes:A", "controller:feb_A"],
        "connection1": ["detector:PBS1", "tes:B", "controller:feb_B"],
    }
    config = {"adc_name": "adc1", "channel_list": np.array([1, 3]), "close_loop_norm": np.array([5e4, 8e4])}
    writer = pytesio.H5Writer()
    writer.initialize("I1_D20240101_T120000", data_path=str(tmp_path))
    writer.set_metadata({"run_purpose": "test"}, adc_config={"adc1": adc}, detector_config={"detconfig1": config})
    for event in counts:
        writer.write_event(event, prefix="raw")
    writer.close()
    (path,) = tmp_path.glob("*.hdf5")
    traces, events, _ = read(path)
    reader = pytesio.H5Reader()
    np.testing.assert_array_equal(events, reader.read_many_events(filepath=str(path), output_format=2))
    assert traces.stated.channels == ("AS1", "BS1")
    amperes = reader.read_many_events(filepath=str(path), output_format=2, adctoamp=True)
    ours, theirs = cdms.extract(path), cdms.extract(amperes, channels=["AS1", "BS1"])
    np.testing.assert_allclose(ours[["PAS1amp", "PBS1amp"]], theirs[["PAS1amp", "PBS1amp"]], rtol=1e-4)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (RAW.transpose(0, 2, 1), "swapped"),
        (RAW[0, 0], "axes must be"),
        (RAW[:0], "no events"),
        (RAW.astype(complex), "integers or floats"),
        (np.array([{"a": 1}], object), "never loaded"),
    ],
    ids=["swapped", "flat", "empty", "complex", "pickle"],
)
def test_wrong_arrays_are_refused(tmp_path, array, message):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(CdmsError, match=f"a.npy: .*{message}"):
        read(tmp_path / "a.npy")


@pytest.mark.parametrize("writer", [samples.revc_file, samples.revd_file])
def test_fuzzed_midas_gives_events_or_a_clear_error(tmp_path, writer):
    whole, random, outcomes = writer(RAW[:4, :, :64]), np.random.default_rng(0), set()
    for _ in range(600):
        damaged = bytearray(whole[: random.integers(len(whole) // 2, 2 * len(whole))])
        for place in random.integers(0, random.choice([140, len(damaged) - 4]), random.integers(1, 4)):
            damaged[place : place + 4] = struct.pack(
                "<I", random.choice([0, 1, 2**31, 2**32 - 1, random.integers(2**32)])
            )
        (tmp_path / "a.mid").write_bytes(damaged)
        try:
            outcomes.add(len(read(tmp_path / "a.mid")[1]) > 0)
        except CdmsError as error:
            outcomes.add(str(error).startswith(f"{tmp_path}") and "error")
    assert outcomes == {True, "error"}
