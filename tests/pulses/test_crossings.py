import h5py
import jax
import numpy as np
import pytest
from scipy.signal import butter, sosfiltfilt

import cdms_jax as cdms
from cdms_jax.extraction.source import ExtractSettings, open_source
from cdms_jax.features import CROSSINGS, TIME_ZERO
from cdms_jax.pulses.filters import lowpass
from scripts.benchmarks import peers
from tests import samples

SHARES = np.array([*peers.RISING, 100, *peers.FALLING]) / 100
NO_FILTER = {"lowpass_hz": None}


def times_of(table, channels):
    return np.stack([table[[f"P{name}{crossing}" for crossing in CROSSINGS]].to_numpy() for name in channels], axis=1)


@pytest.mark.parametrize(
    ("order", "cutoff", "length"), [(2, 0.04, 4096), (1, 0.1, 777), (4, 0.02, 6250), (3, 0.3, 1000)]
)
def test_lowpass_is_scipys_away_from_the_ends(order, cutoff, length):
    trace = np.random.default_rng(order).normal(size=length).astype(np.float32)
    ours = jax.jit(lambda values: lowpass(values, cutoff=cutoff, order=order))(trace)
    theirs = sosfiltfilt(butter(order, 2 * cutoff, output="sos"), trace)
    np.testing.assert_allclose(ours[length // 4 : -length // 4], theirs[length // 4 : -length // 4], atol=3e-6)


def test_real_clean_events_agree_with_scipy_and_dspeed(data):
    with h5py.File(data / "traces/umn_run68.h5") as file:
        clean = file["traces"][[0, 4, 15]][:, [0, 1, 2, 5, 6, 7]]
    table = cdms.extract(data / "traces/umn_run68.h5")
    assert table["event"].tolist() == list(range(44))
    np.testing.assert_allclose(times_of(table.iloc[[0, 4, 15]], "ABCFGH"), peers.crossings(clean), atol=0.02e-6, rtol=0)


@pytest.mark.parametrize(
    ("rate", "length", "trigger", "channels"),
    [(1.25e6, 6250, 3125, 1), (2.5e6, 5001, 700, 7)],
)
def test_other_digitisers_agree_with_scipy_and_dspeed(rate, length, trigger, channels):
    raw = samples.noisy_events(6, channels, samples=length, start=trigger, rise=20e-6 * rate, fall=150e-6 * rate)
    names = "ABCDEFG"[:channels]
    table = cdms.extract(raw, sample_rate_hz=rate, pretrigger_samples=trigger, channels=names, amplitudes=False)
    assert (table["flags"] == "").all()
    np.testing.assert_allclose(times_of(table, names), peers.crossings(raw, trigger, rate), atol=0.02e-6, rtol=0)


def test_the_pulse_in_the_real_revd_file_gets_a_full_row_that_scipy_and_dspeed_agree_with(data):
    path = data / "traces/51230216_125838_F0001.mid.gz"
    table = cdms.extract(path)
    with open_source(path, ExtractSettings()) as source:
        raw = source.load(list(source.traces.loaders(1))[1]).traces
    assert table["flags"].tolist() == ["random_trigger", ""]
    assert table.iloc[1].notna().all()
    assert table.filter(regex="amp$").notna().all(axis=None)
    ours = times_of(table, source.channels)[1]
    theirs = peers.crossings(raw, source.pretrigger_samples, source.sample_rate_hz)[0]
    np.testing.assert_allclose(ours, theirs, atol=0.02e-6, rtol=0)
    highest = source.channels.index("FS2")
    assert ours[:, CROSSINGS.index(TIME_ZERO)].argmin() == highest
    assert table["PFS2amp"][1] == pytest.approx(np.ptp(raw[0, highest, 16000:17000]), rel=0.03)


def test_a_slow_digitiser_with_short_traces_needs_no_setting_but_its_rate():
    raw = samples.noisy_events(40, samples=400, start=150, rise=6.0, fall=40.0)
    table = cdms.extract(raw, sample_rate_hz=20e3)
    assert set(table["flags"]) == {""}
    np.testing.assert_allclose(table["PBamp"], 2000, rtol=0.01)
    np.testing.assert_allclose(table["PBamp0"], 2000, rtol=0.01)
    theirs = peers.crossings(raw, cdms.calibration_of(table).pretrigger_samples, 20e3)
    np.testing.assert_allclose(times_of(table, "ABC"), theirs, atol=1e-8)
    with pytest.raises(cdms.CdmsError, match="in Hz"):
        cdms.extract(raw, sample_rate_hz=20)


def test_waveforms_drawn_through_real_events_give_their_points_back(scan):
    """Within one sample, 0.8 µs, as corners fall between samples; the median is far closer."""
    points, clock = times_of(scan.iloc[::150], "ABCDF"), (np.arange(4096) - 500) * 0.8e-6
    shifts = clock[np.abs(clock[:, None, None] - points[..., 10]).argmin(axis=0)] - points[..., 10]
    points = points + shifts[..., None]  # each peak onto a sample, by less than half of one
    raw = np.array(
        [
            [np.interp(clock, [one[0] - 10e-6, *one, one[-1] + 400e-6], [0, *SHARES, 0]) for one in event]
            for event in points
        ]
    )
    table = cdms.extract(raw, pulses=NO_FILTER | {"limits": {"flat_top": 1.0}}, amplitudes=False)
    errors = np.abs(times_of(table, "ABCDF") - (points - points[:, :1, 1:2]))
    assert errors.max() < 0.4e-6
    assert np.median(errors) < 0.05e-6


def test_samples_exactly_on_every_threshold():
    trace = np.interp(np.arange(4096), [500, 600, 1600], [0, 1000, 0]).round().astype(np.int16)
    table = cdms.extract(trace[None, None], pulses=NO_FILTER, amplitudes=False)
    expected = np.array([*peers.RISING, 100, *(100 + 10 * (100 - level) for level in peers.FALLING)]) - 20
    assert table["flags"][0] == ""
    np.testing.assert_allclose(times_of(table, "A")[0, 0], expected * 0.8e-6, atol=1e-10)


def test_a_crossing_that_does_not_exist_is_nan_with_a_flag():
    table = cdms.extract(samples.noisy_events(2, fall=2600.0), amplitudes=False)
    assert table["flags"].tolist() == ["missing_crossing:A+B+C"] * 2
    assert table["PBf20"].isna().all()
    assert table["PBf40"].notna().all()


@pytest.mark.parametrize(
    "change",
    [
        lambda raw: 20000 - raw.astype(np.int32),
        lambda raw: raw * np.array([1, -1, 1, 1, -1])[:, None],
        lambda raw: raw.astype(np.int64) + 10**12,
        lambda raw: (raw - 8000.0) * 1e-10,
        lambda raw: raw.astype(">u2"),
        lambda raw: np.asfortranarray(raw.astype(np.float32)),
    ],
    ids=["inverted", "two_inverted", "huge_offset", "amperes", "big_endian", "fortran"],
)
def test_polarity_offset_scale_and_type_do_not_matter(traces, change):
    plain, changed = (cdms.extract(one, amplitudes=False) for one in (traces, change(traces)))
    assert (changed["flags"] == "").all()
    # A peak flat to float32's precision may move by a sample.
    np.testing.assert_allclose(*(np.delete(times_of(one, "ABCDF"), 10, axis=2) for one in (plain, changed)), atol=5e-9)


def test_times_and_flags_do_not_depend_on_the_batch(data):
    with h5py.File(data / "traces/umn_run68.h5") as file:
        raw = file["traces"][:]
    together = cdms.extract(raw, amplitudes=False).drop(columns="event")
    shuffled = cdms.extract(np.tile(raw[::-1], (5, 1, 1)), amplitudes=False).drop(columns="event")
    assert shuffled.iloc[:-45:-1].reset_index(drop=True).equals(together)
    for event in range(44):
        assert (
            cdms.extract(raw[event : event + 1], amplitudes=False)
            .drop(columns="event")
            .iloc[0]
            .equals(together.iloc[event])
        )
