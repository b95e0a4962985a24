import numpy as np
import pytest

import cdms_jax as cdms
from cdms_jax.extraction.source import ExtractSettings, open_source
from tests.samples import noisy_events, pulse

PHYSICS, RANDOM, TEST = 1, 2, 6


def trigger_of(item, **settings):
    with open_source(item, ExtractSettings(**settings)) as source:
        return source.pretrigger_samples


@pytest.mark.parametrize("height", [2000.0, -2000.0, 8.0], ids=["up", "down", "too_weak_to_see"])
@pytest.mark.parametrize("start", [200, 700, 2000])
def test_pulses_are_found_where_they_start(start, height):
    assert trigger_of(noisy_events(64, start=start, height=height)) == pytest.approx(start + 12, abs=40)


def test_a_trigger_stays_where_the_pulses_are_near_it_or_say_nothing():
    scattered = np.concatenate([noisy_events(2, start=start) for start in (200, 900, 1500, 2500)])
    sloping = noisy_events(64, height=0) + 0.1 * np.arange(4096)
    inputs = [noisy_events(8, start=570), noisy_events(2, start=2000), noisy_events(64, height=0), sloping, scattered]
    assert [trigger_of(one) for one in inputs] == [500] * 5


def test_the_data_beat_the_file_and_a_setting_beats_the_data(tmp_path, caplog):
    raw = noisy_events(10, start=2000)
    np.savez(tmp_path / "wrong.npz", traces=raw, pretrigger_samples=1000)
    assert trigger_of(tmp_path / "wrong.npz") == pytest.approx(2012, abs=40)
    assert cdms.extract(raw, pretrigger_samples=500, amplitudes=False)["flags"].str.contains("off_trigger").all()
    assert "Is detector.pretrigger_samples right?" in caplog.text


def test_test_signals_stay_out_of_templates_and_randoms_give_the_noise_and_the_resolution(tmp_path):
    kinds = np.resize([TEST, RANDOM, TEST, PHYSICS], 400)
    raw = noisy_events(400, height=np.where(kinds == PHYSICS, 2000.0, 0.0)[:, None, None])
    raw[kinds == TEST] += 3000 * pulse(rise=5.0, fall=60.0)
    raw[kinds == RANDOM] += noisy_events(100, height=0, noise=8.0, seed=1) - 9000
    raw[1] += 2000 * pulse(start=1500)
    np.savez(tmp_path / "mixed.npz", traces=raw, trigger_type=kinds)
    table = cdms.extract(tmp_path / "mixed.npz")
    calibration = cdms.calibration_of(table)
    assert calibration.template.sum(axis=1) == pytest.approx(pulse().sum(), rel=0.01)
    assert calibration.noise_psd[:, 2:].mean() == pytest.approx(10.0**2 / 1.25e6, rel=0.02)
    randoms = table[kinds == RANDOM].iloc[1:]
    resolution = 10.0 / np.linalg.norm(pulse() - pulse().mean())
    assert (randoms[["PAdelay", "fit_delay"]] == 0).all(axis=None)
    assert np.sqrt(calibration.basis.noise_covariance()[0, 0]) == pytest.approx(resolution, rel=0.05)
    for pattern in ("amp$", "amp0$"):
        amplitudes = randoms.filter(regex=pattern).to_numpy()
        assert amplitudes.std() == pytest.approx(resolution, rel=0.15)
        assert abs(amplitudes.mean()) < 0.2 * resolution
