import bz2
import gzip
import os

import awkward as ak
import h5py
import hdf5plugin
import lz4.frame
import numpy as np
import pytest
import uproot

import cdms_jax as cdms
from cdms_jax import CdmsError
from cdms_jax.io.traces import open_traces
from tests import samples
from tests.samples import read_traces as read

RAW = samples.noisy_events(10, channels=4, samples=2048).astype(np.uint16)
Y = np.linspace(-30, 0, 10)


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


def write_vectors(path):
    with uproot.recreate(path) as file:
        branches = {f"P{name}": ak.from_regular(RAW[:, row]) for row, name in enumerate("ABCD")}
        tree = file.mktree("events", {name: values.type.content for name, values in branches.items()})
        for part in (slice(4), slice(4, None)):
            tree.extend({name: values[part] for name, values in branches.items()})


def write_ntuple(path):
    with uproot.recreate(path) as file:
        file["events"] = {"traces": RAW[:4]}
        file["events"].extend({"traces": RAW[4:]})


WRITERS = {
    "a.npy": lambda path: np.save(path, RAW),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(RAW)),
    "a.npz": lambda path: np.savez_compressed(path, traces=RAW, y=Y),
    "fortran.npz": lambda path: np.savez(path, traces=np.asfortranarray(RAW)),
    "a.H5": write_hdf5,
    "contiguous.h5": write_contiguous,
    "c.mid": lambda path: path.write_bytes(samples.revc_file(RAW)),
    "d.mid.gz": lambda path: path.write_bytes(gzip.compress(samples.revd_file(RAW))),
    "d.mid.lz4": lambda path: path.write_bytes(lz4.frame.compress(samples.revd_file(RAW), block_linked=False)),
    "d.mid.bz2": lambda path: path.write_bytes(bz2.compress(samples.revd_file(RAW))),
    "vectors.root": write_vectors,
    "ntuple.root": write_ntuple,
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


@pytest.mark.parametrize("name", ["c.mid", "d.mid.gz", "a.npy"])
def test_a_truncated_file_gives_its_whole_events_and_says_so(tmp_path, name, caplog):
    path = tmp_path / name
    WRITERS[name](path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 65 // 100])
    np.testing.assert_array_equal(read(path)[1], RAW[:6])
    assert len(cdms.extract(path, amplitudes=False)) == 6
    assert f"{name}: is truncated" in caplog.text


def test_a_file_cut_in_its_first_event_is_called_truncated(tmp_path):
    np.save(tmp_path / "a.npy", RAW)
    os.truncate(tmp_path / "a.npy", 500)
    with pytest.raises(CdmsError, match=r"a\.npy: is truncated: none of its 10 events"):
        read(tmp_path / "a.npy")


@pytest.mark.parametrize(("harm", "message"), [("cut", "is truncated"), ("zeroed", "cannot be read")])
def test_a_harmed_root_file_loses_no_channel_unnoticed(tmp_path, harm, message):
    path = tmp_path / "a.root"
    with uproot.recreate(path) as file:
        file.mktree("t", dict(zip("AB", RAW.transpose(1, 0, 2), strict=False)))
    with uproot.open(path) as file:
        inside = int(file["t"]["B"].member("fBasketSeek")[0]) + 200
    whole = path.read_bytes()
    path.write_bytes(whole[:inside] if harm == "cut" else whole[:inside] + bytes(64) + whole[inside + 64 :])
    with pytest.raises(CdmsError, match=rf"a\.root: {message}"):
        read(path)


def test_a_damaged_dataset_beside_the_traces_is_not_taken_for_absent(tmp_path):
    path = tmp_path / "a.h5"
    with h5py.File(path, "w") as file:
        file["traces"] = RAW
        header = h5py.h5o.get_info(file.create_dataset("y", data=Y).id).addr
    whole = path.read_bytes()
    path.write_bytes(whole[:header] + bytes(16) + whole[header + 16 :])
    with pytest.raises(CdmsError, match=r"a\.h5: cannot be read"):
        read(path)


def tes_file(path, *, indices=(0, 1), with_norm=True, untimed=()):
    with h5py.File(path, "w") as file:
        group = file.create_group("adc1")
        group.attrs.update(adc_channel_indices=indices, adc_conversion_factor=[[0, 2e-4]] * 2, sample_rate=1.25e6)
        if with_norm:
            file.create_group("detconfig1").attrs.update(channel_list=[0, 1], close_loop_norm=[5e4, 5e4])
        for number, event in enumerate(RAW[:3, :2], 1):
            group[f"event_{number}"] = event
            if number not in untimed:
                group[f"event_{number}"].attrs["event_time"] = 10.0 * number
    return path


def test_pytesdaq_files_in_other_units_are_named_and_not_joined(tmp_path):
    volts = tes_file(tmp_path / "b.hdf5", with_norm=False)
    assert "in volts" in read(volts)[0].notes["unit"]
    with pytest.raises(CdmsError, match=r"b\.hdf5: gives amplitudes in volts, but .*a\.hdf5 in amperes"):
        cdms.extract([tes_file(tmp_path / "a.hdf5"), volts])
    with pytest.raises(CdmsError, match="name 1 inputs, for 2"):
        read(tes_file(tmp_path / "c.hdf5", indices=[0]))


@pytest.mark.parametrize("untimed", [1, 3])
def test_a_pytesdaq_event_without_a_time_costs_no_other_its_own(tmp_path, untimed):
    (batch,) = read(tes_file(tmp_path / "a.hdf5", untimed=[untimed]))[2]
    np.testing.assert_array_equal(batch.columns["time"], [np.nan if n == untimed else 10 * n for n in (1, 2, 3)])


def test_files_of_different_detectors_are_pointed_out(tmp_path, caplog):
    paths = [tmp_path / f"{number}.mid" for number in (1, 2)]
    for number, path in enumerate(paths, 1):
        path.write_bytes(samples.revd_file(RAW, detectors=(number,)))
    cdms.extract(paths, amplitudes=False)
    assert "of the detectors 1, 2" in caplog.text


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
    ours = cdms.extract(path)
    theirs = cdms.extract(amperes, channels=["AS1", "BS1"])
    assert ours[["series", "event_number"]].iloc[-1].tolist() == [120240101120000, 100010]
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


def test_an_array_of_two_axes_is_one_channel(tmp_path):
    np.savez(tmp_path / "a.npz", traces=RAW[:, 0], channels="Left")
    traces, events, _ = read(tmp_path / "a.npz")
    np.testing.assert_array_equal(events, RAW[:, :1])
    assert traces.stated.channels == ("LEFT",)


@pytest.mark.parametrize("packing", ["Zstd", "Blosc", "LZ4", "Bitshuffle"])
def test_hdf5_filters(tmp_path, packing):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("traces", data=RAW, **getattr(hdf5plugin, packing)())
    np.testing.assert_array_equal(read(tmp_path / "a.h5")[1], RAW)


def test_root_events_of_other_lengths_or_with_an_empty_channel_keep_their_rows(tmp_path):
    events = [RAW[0].tolist(), RAW[1, :, :1000].tolist(), [[], *RAW[2, 1:].tolist()], [], RAW[4].tolist()]
    with uproot.recreate(tmp_path / "a.root") as file:
        file["t"] = {"event": ak.Array([{"traces": one} for one in events]), "y": Y[:5]}
    _, found, batches = read(tmp_path / "a.root")
    assert [found[row].tolist() for row in (0, 1, 4)] == [events[row] for row in (0, 1, 4)]
    assert [batch.columns.get("read_out", np.ones(1)).tolist() for batch in batches] == [[1], [1], [0, 0], [1]]
    np.testing.assert_array_equal(np.concatenate([batch.columns["y"] for batch in batches]), Y[:5])


@pytest.mark.parametrize("name", ["a.npy", "fortran.npy", "contiguous.h5"])
def test_a_file_that_shrinks_while_it_is_read_is_an_error(tmp_path, name):
    WRITERS[name](tmp_path / name)
    with open_traces(tmp_path / name) as traces:
        os.truncate(tmp_path / name, 5000)
        with pytest.raises(CdmsError, match="became shorter"):
            [load() for load in traces.loaders(3)]


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.H5", "d.mid.gz", "d.mid.lz4", "vectors.root", "ntuple.root"])
def test_a_damaged_file_gives_events_or_names_itself(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    whole = np.fromfile(path, np.uint8)
    random = np.random.default_rng(0)
    errors = []
    for _ in range(25):
        damaged = whole.copy()
        damaged[random.integers(*random.choice([(0, 128), (-1500, 0), (0, len(whole))]), 6)] = random.integers(256)
        damaged.tofile(path)
        try:
            read(path)
        except CdmsError as error:
            errors.append(str(error))
    assert errors
    assert all(error.startswith(str(path)) and "\n" not in error for error in errors)
