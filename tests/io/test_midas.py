import gzip
import struct
import zlib

import lz4.frame
import numpy as np
import pytest

import cdms_jax as cdms
from cdms_jax import CdmsError
from tests import samples
from tests.samples import read_traces as read

RAW = samples.noisy_events(10, channels=4, samples=2048).astype(np.uint16)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "07180808_1558_F0003.mid"


def column(batches, name):
    return np.concatenate([batch.columns[name] for batch in batches]).tolist()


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


def test_events_of_another_length_keep_their_rows(tmp_path):
    longer = samples.noisy_events(1, channels=4, samples=4096).astype(np.uint16)
    (tmp_path / "a.mid").write_bytes(samples.revd_file([*RAW[:5], *longer, *RAW[5:]]))
    assert cdms.extract(tmp_path / "a.mid")["flags"].tolist() == [""] * 5 + ["no_template:A+B+C+D"] + [""] * 5


@pytest.mark.parametrize(("version", "slow_word"), [(4, 39), (5, 39), (6, 16), (7, 16), (8, 16)])
def test_revd_versions_with_an_odd_count_and_averaged_ends(path, version, slow_word):
    ramp = 1000 + 2 * np.arange(5 * 16 + 101 + 3 * 16)
    stored = np.concatenate([ramp[:80].reshape(5, 16).mean(1), ramp[80:181], ramp[181:].reshape(3, 16).mean(1)])
    events = np.tile(stored, (2, 3, 1))
    path.write_bytes(samples.revd_file(events, pretrigger=20, rate_khz=625, version=version, slow=(5, 3, slow_word)))
    traces, found, _ = read(path)
    assert (np.shape(found), traces.stated.pretrigger_samples) == ((2, 3, len(ramp)), 100)
    np.testing.assert_array_equal(found[1][2][8:-8], ramp[8:-8])


def test_revd_keeps_each_events_identity(path):
    path.write_bytes(samples.revd_file(RAW[:3], trigger_types=[2, 1, 7], times=[5, 6, 7]))
    batches = read(path)[2]
    assert [column(batches, name) for name in ("series", "event_number", "trigger_type", "time")] == [
        [71808081558] * 3,
        [10000, 10001, 10002],
        [2, 1, 7],
        [5, 6, 7],
    ]


def test_revd_with_several_detectors_needs_a_choice(path):
    path.write_bytes(samples.revd_file(RAW, detectors=(1, 4)) + samples.revd_file(RAW[:1], detectors=(7,)))
    with pytest.raises(CdmsError, match=r"the detectors 1, 4, 7\. Choose one with traces\.detector_id"):
        read(path)
    with pytest.raises(CdmsError, match="no detector 2, only 1, 4, 7"):
        read(path, detector_id=2)
    np.testing.assert_array_equal(read(path, detector_id=4)[1], RAW + 3)


def test_a_channel_missing_from_one_revd_event_shifts_no_other(path):
    path.write_bytes(samples.revd_file(RAW[:1, 1:], numbers=[1, 2, 3]) + samples.revd_file(RAW[1:]))
    _, events, batches = read(path)
    np.testing.assert_array_equal(np.array(events)[:, 1:], RAW[:, 1:])
    assert column(batches, "read_out") == [0] + [1] * 9


def test_long_randoms_at_the_start_do_not_set_the_files_layout(path):
    randoms = samples.revd_file(np.tile(RAW[:1], (40, 1, 2)), pretrigger=0, trigger_types=[2] * 40)
    path.write_bytes(randoms + samples.revd_file(RAW))
    traces, events, _ = read(path)
    assert (traces.samples, traces.stated.pretrigger_samples, len(events)) == (2048, 500, 50)


@pytest.mark.parametrize("stale", [0, 2])
def test_a_stale_revc_trigger_costs_one_row_and_has_no_number(path, stale):
    files = [samples.revc_file(RAW[row : row + 1, :, : 0 if row == stale else None]) for row in range(4)]
    path.write_bytes(b"".join(files))
    _, events, batches = read(path)
    np.testing.assert_array_equal(np.delete(events, stale, 0), np.delete(RAW[:4], stale, 0))
    np.testing.assert_array_equal(column(batches, "event_number"), np.insert([3e4, 30001, 30002], stale, np.nan))
    assert column(batches, "read_out") == [row != stale for row in range(4)]


@pytest.mark.parametrize("writer", [samples.revc_file, samples.revd_file])
@pytest.mark.parametrize(
    ("suffix", "pack", "unpacker"),
    [
        ("gz", gzip.compress, lambda: zlib.decompressobj(31)),
        ("lz4", lz4.frame.compress, lz4.frame.LZ4FrameDecompressor),
    ],
)
def test_a_broken_off_stream_gives_every_event_before_the_break(path, writer, suffix, pack, unpacker):
    packed = pack(writer(RAW))
    for share in (0.45, 0.75, 0.9999):
        part = packed[: int(share * len(packed))]
        path.write_bytes(unpacker().decompress(part))
        path.with_suffix(f".mid.{suffix}").write_bytes(part)
        traces, events, _ = read(path.with_suffix(f".mid.{suffix}"))
        np.testing.assert_array_equal(events, read(path)[1])
        np.testing.assert_array_equal(events, RAW[: len(events)])
        assert "truncated" in traces.notes


@pytest.mark.parametrize(
    "whole",
    [
        samples.revc_file(RAW[:4, :, :64]),
        samples.revd_file(RAW[:4, :, :63], detector_type=710),
        samples.revd_file(RAW[:4, :, :64], version=4, slow=(4, 4, 78)),
    ],
    ids=["revc", "revd8", "revd4"],
)
def test_fuzzed_midas_gives_events_or_an_error_of_our_own(tmp_path, whole):
    random = np.random.default_rng(0)
    outcomes = set()
    for number in range(600):
        damaged = bytearray(whole[: random.integers(len(whole) // 2, 2 * len(whole))])
        for place in random.integers(0, random.choice([240, len(damaged) - 4]), random.integers(1, 4)):
            word = random.choice([0, 1, 2**31, 2**32 - 1, random.integers(2**32)])
            damaged[place : place + 4] = struct.pack("<I", word)
        path = tmp_path / f"{number}.mid"
        path.write_bytes(damaged)
        try:
            outcomes.add(len(read(path)[1]) > 0)
        except CdmsError as error:
            outcomes.add(str(error).startswith(f"{path}") and type(error.__cause__))
    assert outcomes == {True, CdmsError}
