"""The joint fit, on simulated events. The calibration is that of the shared line scan, which has no random triggers."""

import h5py
import numpy as np
import pandas as pd
import pytest

import cdms_jax as cdms
from cdms_jax.features import amplitude_names
from cdms_jax.pulses import batch, flags
from cdms_jax.simulation.settings import Faults, Triggers
from scripts.benchmarks import peers
from scripts.studies.multi_template import CHANNELS, WINDOWS, at_trigger, noise, unaware_of_shared_noise, uniform_run

NAMES = list(amplitude_names(CHANNELS, 8))


@pytest.fixture(scope="module")
def correlated():
    """The calibration of a run whose channels share 80 % of their noise, and more of that noise."""
    result = cdms.extract(uniform_run(300, noise_correlation=0.8)[1])
    return cdms.calibration_of(result), noise(noise_correlation=0.8, seed=8)


def test_amplitudes_and_chi2_agree_with_qetpy(correlated):
    calibration, _ = correlated
    _, raw = uniform_run(6, noise_correlation=0.8, spectrum="falling", seed=9)
    inputs = peers.multi_template_inputs(calibration.basis)
    ours = at_trigger(raw, calibration)
    amplitudes, chi2 = peers.multi_template(raw, *inputs, delays=[0] * len(raw))
    np.testing.assert_allclose(ours.amplitudes, amplitudes, atol=0.02)
    np.testing.assert_allclose(ours.chi2 * 5 * (2 * 255 - 8), chi2, rtol=5e-3)

    # QETpy has whole samples only, so its fits on either side of our delay are interpolated.
    free = batch.measure(raw, calibration.filters(CHANNELS, WINDOWS), WINDOWS)
    whole = np.floor(free.delay).astype(int)
    before, after = (peers.multi_template(raw, *inputs, delays=whole + step)[0] for step in (0, 1))
    expected = before + (free.delay - whole)[:, None, None] * (after - before)
    np.testing.assert_allclose(free.amplitudes, expected, atol=0.05 + 1e-4 * expected.max())


def test_the_stated_covariance_is_the_scatter_of_noise_alone(correlated):
    calibration, raw = correlated
    measured = at_trigger(raw, calibration)
    factor = np.linalg.cholesky(calibration.basis.noise_covariance())
    pulls = np.linalg.solve(factor, measured.amplitudes.reshape(len(raw), -1).T)
    assert pulls.std() == pytest.approx(1, abs=0.08)
    assert np.abs(pulls.std(axis=1) - 1).max() < 0.2
    assert measured.significance.std() == pytest.approx(1, abs=0.1)
    assert measured.chi2.mean() == pytest.approx(1, abs=0.06)


def test_knowing_that_noise_is_shared_sharpens_the_amplitudes(correlated):
    calibration, raw = correlated
    unaware = unaware_of_shared_noise(calibration)
    ours, theirs = (at_trigger(raw, one).amplitudes.var(axis=0).mean() for one in (calibration, unaware))
    assert ours < 0.85 * theirs


def test_shared_noise_does_not_bend_the_delay_of_events_with_unusual_shares(correlated):
    _, raw = uniform_run(noise_correlation=0.8, spectrum="falling", range_kev=(0.5, 50.0), seed=10)
    measured = batch.measure(raw, correlated[0].filters(CHANNELS, WINDOWS), WINDOWS)
    assert measured.delay.std() < 10
    assert not flags.verdicts(measured.faults).any()


@pytest.mark.parametrize("kev", [0.25, 0.6, 1.0, 4.0, 50.0])
def test_sound_events_anywhere_on_the_face_are_not_flagged(table, kev):
    truth, raw = uniform_run(lines_kev=(kev,))
    result = cdms.extract(raw, calibration=table)
    assert set(result["flags"]) == {""}
    assert result[[*NAMES, "fit_delay", "fit_chi2", "PAamp"]].notna().all(axis=None)
    assert (result.filter(regex="amp0$").sum(axis=1) / truth["energy_kev"]).median() == pytest.approx(400, rel=0.15)


def test_a_weak_run_calibrates_itself_and_has_no_crossings():
    _, raw = uniform_run(lines_kev=(0.15,))
    result = cdms.extract(raw)
    assert set(result["flags"]) == {""}
    assert result["PCr20"].isna().mean() > 0.95
    assert result["fit_delay"].std() < 20e-6
    assert cdms.extract(raw, amplitudes=False)["flags"].str.contains("no_pulse").mean() > 0.95


def test_noise_alone_has_no_pulse(table):
    for calibration in (table, None):
        result = cdms.extract(noise(190), calibration=calibration)
        assert set(result["flags"]) == {"no_pulse:A+B+C+D+F"}
        assert result.filter(like="amp").isna().all(axis=None)


def test_a_noisier_day_flags_no_sound_event_and_makes_no_pulse_of_noise(table):
    result = cdms.extract(uniform_run(lines_kev=(0.3,), noise_counts=20.0)[1], calibration=table)
    assert set(result["flags"]) == {""}
    assert result["fit_chi2"].median() == pytest.approx((20 / 12) ** 2, rel=0.04)
    assert cdms.extract(noise(190, noise_counts=30.0), calibration=table)["flags"].str.startswith("no_pulse").all()


def test_random_triggers_show_what_mains_hum_adds_to_the_amplitudes(tmp_path):
    truth, raw = uniform_run(600, triggers=Triggers(random=0.5))
    phases = np.random.default_rng(0).random((600, 1, 1)) + 60 * np.arange(4096) / 1.25e6
    raw = (raw + 20 * np.sin(2 * np.pi * phases)).astype(np.uint16)
    np.savez(tmp_path / "hum.npz", traces=raw, trigger_type=truth["trigger_type"])
    result = cdms.extract(tmp_path / "hum.npz")
    stated = np.sqrt(np.diag(cdms.calibration_of(result).basis.noise_covariance()))
    assert (result["flags"][truth["trigger_type"] == 1] == "").all()
    assert (result.loc[truth["trigger_type"] == 2, NAMES].std() / stated).between(0.6, 1.2).all()


def test_pile_up_and_glitches_among_weak_events_are_bad_fits(table):
    truth, raw = uniform_run(lines_kev=(0.5,), faults=Faults(pile_up=0.4, glitch=0.2))
    result = cdms.extract(raw, calibration=table)
    bad = result["flags"] == "bad_fit"
    glitched = truth["glitch_sigmas"] > 0
    assert (result["flags"][glitched] != "").all()
    assert bad[glitched].mean() > 0.3  # the larger ones already break the rules on shape
    assert bad[~glitched & (truth["pile_up_share"] > 0.3)].mean() > 0.85  # the closest look like one slow pulse
    assert (result["flags"][~glitched & (truth["pile_up_share"] == 0)] == "").all()
    assert result.loc[bad, NAMES].isna().all(axis=None)


@pytest.mark.parametrize("kev", [0.25, 15.0])
@pytest.mark.parametrize("death", ["flat", "noise", "loud", "nan"])
def test_a_channel_that_has_died_is_fitted_around(table, kev, death):
    _, raw = uniform_run(60, lines_kev=(kev,))
    expected = cdms.extract(raw, calibration=table)
    dead = raw.astype(np.float32)
    dead[:, 2] = {"flat": 0, "noise": noise(60)[:, 0], "loud": 20.0 * noise(60)[:, 0], "nan": np.nan}[death]
    result = cdms.extract(dead, calibration=table)
    assert (result["flags"] == "").mean() > 0.98
    assert result.filter(like="PC").isna().all(axis=None)
    heights = ["PAamp0", "PBamp0", "PDamp0", "PFamp0"]
    assert (result[heights] - expected[heights]).abs().median().max() < 1 + 0.5 * kev


def test_a_slip_is_a_matrix_on_one_channels_amplitudes(traces, table):
    calibration = cdms.calibration_of(table)
    before = at_trigger(traces, calibration).amplitudes
    after = at_trigger(np.roll(traces, 6, axis=2), calibration).amplitudes
    moved = np.einsum("cmn,ecn->ecm", calibration.basis.delay_matrices(6), before)
    assert np.linalg.norm(after - moved) < 0.1 * np.linalg.norm(after - before)
    slope = (calibration.basis.delay_matrices(0.01) - np.eye(8)) / 0.01
    np.testing.assert_allclose(calibration.basis.delay_generator(), slope, atol=1e-3)


def test_polarity_scale_and_a_stored_calibration_change_nothing(traces, table, tmp_path):
    cdms.write_table(table, tmp_path / "scan.csv")
    expected = cdms.extract(traces, calibration=table)[NAMES]
    pd.testing.assert_frame_equal(cdms.extract(traces, calibration=tmp_path / "scan.csv")[NAMES], expected)
    own = cdms.extract(traces)[NAMES[:2]]
    inverted_amperes = cdms.extract((traces.astype(np.float32) - 8000) * np.float32(-1e-10))[NAMES[:2]]
    np.testing.assert_allclose(inverted_amperes * 1e10, own, atol=0.5)


@pytest.mark.parametrize(("events", "most", "count"), [(1, 8, 4), (30, 8, 4), (60, 8, 8), (60, 0, 0)])
def test_the_number_of_templates_follows_the_events(simulated_file, events, most, count):
    with h5py.File(simulated_file) as file:
        result = cdms.extract(file["traces"][::13][:events], pulses={"templates": most})
    assert set(result["flags"]) == {""}
    assert list(result.filter(regex=r"amp\d")) == list(amplitude_names(CHANNELS, count))
