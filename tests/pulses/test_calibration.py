from pathlib import Path

import h5py
import numpy as np
import pytest

import cdms_jax as cdms
from scripts.benchmarks import peers
from tests.samples import noisy_events, pulse


def fit_of(table, channels):
    return np.stack(
        [table[[f"P{name}{part}" for part in ("amp", "delay", "chi2")]].to_numpy() for name in channels], axis=1
    )


def test_amplitude_delay_and_chi2_agree_with_qetpy(traces):
    table = cdms.extract(traces)
    calibration = cdms.calibration_of(table)
    ours, theirs = (fit_of(table, "ABCDF"), peers.optimal_filter(traces, calibration.template, calibration.noise_psd))
    np.testing.assert_allclose(ours[..., 0], theirs[..., 0], rtol=2e-5)
    assert np.mean(np.abs(ours[..., 1] - theirs[..., 1]) < 1e-9) > 0.95  # the others are ties in float32
    np.testing.assert_allclose(ours[..., 1], theirs[..., 1], atol=0.81e-6)
    np.testing.assert_allclose(ours[..., 2], theirs[..., 2], rtol=5e-3)
    integrals = peers.levelled(traces).sum(axis=2) / calibration.template.sum(axis=1)
    np.testing.assert_allclose(table.filter(like="integral"), integrals, rtol=1e-4)


@pytest.mark.parametrize("empty", [0, 40], ids=["from_baselines", "from_empty_traces"])
def test_planted_template_noise_and_amplitudes_come_back(empty):
    heights = np.random.default_rng(0).uniform(500, 3000, 150)
    raw = np.concatenate([noisy_events(150, height=heights[:, None, None]), noisy_events(empty, height=0, seed=1)])
    table = cdms.extract(raw)
    calibration = cdms.calibration_of(table)
    shift = calibration.template[0].argmax() - pulse().argmax()
    assert min(np.abs(calibration.template[0] - np.roll(pulse(), shift + step)).max() for step in range(-4, 5)) < 0.015
    assert calibration.noise_psd[:, 5:].mean() == pytest.approx(6.0**2 / 1.25e6, rel=0.03)
    np.testing.assert_allclose(table["PAamp"][:150], heights, rtol=0.01)
    assert table["PAchi2"].median() == pytest.approx(4096, rel=0.06)


BURSTS = {
    "garbage": lambda random: random.uniform(-6e4, 6e4, 4096),
    "hum": lambda _: 3000 * np.sin(np.arange(4096) / 40),
    "near_overflow": lambda random: random.uniform(-1e30, 1e30, 4096),
}


@pytest.mark.parametrize("burst", BURSTS)
def test_a_burst_of_noise_in_two_events_changes_no_other(simulated_file, burst):
    with h5py.File(simulated_file) as file:
        raw = file["traces"][::3].astype(np.float32)
    expected = cdms.extract(raw[2:])
    raw[:2, 1] += BURSTS[burst](np.random.default_rng(0))
    table = cdms.extract(raw)
    assert (table["flags"][:2] != "").all()
    assert table["flags"][2:].tolist() == expected["flags"].tolist()
    columns = ["PBamp", "PBamp0", "PBchi2", "fit_chi2"]
    np.testing.assert_allclose(table[columns][2:], expected[columns], rtol=0.02)


@pytest.mark.parametrize("empty", [0, 60], ids=["from_baselines", "from_empty_traces"])
@pytest.mark.parametrize("noise", [0, 1], ids=["flat", "amplifier_off"])
def test_lifeless_traces_are_no_sample_of_the_noise_even_if_they_are_most(empty, noise):
    lifeless = noisy_events(200, height=0, noise=noise, seed=2)
    raw = np.concatenate([noisy_events(100), noisy_events(empty, height=0, seed=1), lifeless])
    noise_psd = cdms.calibration_of(cdms.extract(raw)).noise_psd
    assert noise_psd[:, 5:].mean() == pytest.approx(6.0**2 / 1.25e6, rel=0.03)


def test_random_triggers_with_the_amplifier_off_are_no_sample_of_the_noise(tmp_path):
    off = noisy_events(20, height=0, noise=1, seed=2)
    raw = np.concatenate([noisy_events(100), noisy_events(40, height=0, seed=1), off])
    with h5py.File(tmp_path / "run.h5", "w") as file:
        file["traces"] = raw
        file["trigger_type"] = np.repeat([1, 2], [100, 60])
    noise_psd = cdms.calibration_of(cdms.extract(tmp_path / "run.h5")).noise_psd
    assert noise_psd[:, 5:].mean() == pytest.approx(6.0**2 / 1.25e6, rel=0.03)


@pytest.mark.parametrize("glitches", [25, 200])
def test_glitches_are_flagged_and_shape_no_template_even_if_they_are_most(glitches):
    raw = np.concatenate([noisy_events(100), noisy_events(glitches, rise=1.0, fall=12.0, seed=1)])
    table = cdms.extract(raw)
    assert (table["flags"] == "").tolist() == [True] * 100 + [False] * glitches
    np.testing.assert_allclose(table["PAamp"][:100], 2000, rtol=0.01)
    assert table["PAchi2"][:100].median() == pytest.approx(4096, rel=0.06)


@pytest.mark.parametrize("name", ["first.parquet", "first.csv"])
def test_a_saved_calibration_measures_a_single_event_exactly_as_before(traces, tmp_path, name):
    table = cdms.extract(traces)
    cdms.write_table(table, tmp_path / name)
    alone = cdms.extract(traces[7:8], calibration=tmp_path / name)
    np.testing.assert_array_equal(fit_of(alone, "ABCDF")[0], fit_of(table, "ABCDF")[7])
    assert cdms.extract(traces[7:8])["PAamp"][0] != table["PAamp"][7]


def test_a_calibration_of_format_1_measures_as_it_did():
    folder = Path(__file__).parents[1] / "data/format_1"
    stored = cdms.read_table(folder / "features.parquet")
    again = cdms.extract(folder / "traces.npz", calibration=stored)
    columns = list(stored.filter(regex="^P").columns.intersection(again.columns))
    assert list(again.filter(regex="^(P|fit_)")) == columns
    for gain in stored.filter(like="gain"):  # which `select` divided by
        for quantity in ("amp", "integral"):
            stored[gain.replace("gain", quantity)] *= stored[gain]
    rows = [(stored["PAamp"] - amplitude).abs().idxmin() for amplitude in again["PAamp"]]
    for name in columns:
        np.testing.assert_allclose(
            again[name], stored.loc[rows, name], rtol=2e-3 if "chi2" in name else 1e-5, atol=1e-9
        )


def test_too_few_clean_pulses_are_reported(traces, caplog):
    cdms.extract(traces[:3])
    assert "Too few clean pulses" in caplog.text


def test_clean_pulses_are_found_among_many_empty_traces(caplog):
    raw = noisy_events(1200, channels=1, height=0).astype(np.float32)
    raw[::40] += 2000 * pulse()
    assert cdms.calibration_of(cdms.extract(raw)).pulses[0] == 30
    assert "Too few" not in caplog.text
