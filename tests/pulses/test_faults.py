import numpy as np
import pytest

import cdms_jax as cdms
from tests.samples import noisy_events, pulse

CLOCK = np.arange(4096)
JUDGED_BAD = {
    "no_pulse": [7, 8, 9, 10, 22, 25, 28, 31, 32, 33, 34],
    "saturated": [1, 2, 11, 12, 13, 16, 19, 23, 29, 30, 35, 37],
    "early_pulse": [3, 6, 18, 27, 36, 38, 43],
    "pile_up|early_pulse": [24, 40, 41, 42],
    "off_trigger": [14, 20],
}


def soft_limit(raw, ceiling):
    return 9000 + (raw - 9000) / (1 + (np.abs(raw - 9000) / ceiling) ** 8) ** 0.125


FAULTS = {
    "no_pulse": ("no_pulse", lambda raw: raw - 2000 * pulse()),
    "sloping_noise": ("no_pulse", lambda raw: raw - 2000 * pulse() + 0.02 * CLOCK),
    "pile_up": ("pile_up", lambda raw: raw + 250 * pulse(start=1500)),
    "close_pile_up": ("pile_up", lambda raw: raw + 1000 * pulse(start=750)),
    "larger_second_pulse": ("pile_up", lambda raw: raw + 5000 * pulse(start=2000)),
    "in_baseline": ("early_pulse", lambda raw: raw + 300 * pulse(start=150)),
    "late": ("off_trigger", lambda raw: np.roll(raw, 900, axis=-1)),
    "cut_off": ("off_trigger|baseline_drift", lambda raw: raw - 2000 * pulse() + 2000 * pulse(start=3850)),
    "at_the_rail": ("clipped", lambda raw: np.minimum(raw + 55000, 65535).astype(np.uint16)),
    "under_the_rail": ("clipped", lambda raw: np.minimum(raw + 55000, 65500).astype(np.uint16)),
    "fourteen_bit_rail": ("clipped", lambda raw: np.minimum(raw + 5600, 16383).astype(np.int16)),
    "flat_top": ("saturated", lambda raw: soft_limit(raw, 900) + np.random.default_rng(1).normal(0, 6, raw.shape)),
    "wrapped": ("wrapped", lambda raw: ((raw + 55000) % 65536).astype(np.uint16)),
    "wrapped_signed": ("wrapped", lambda raw: (raw + 22500).astype(np.int64).astype(np.int16)),
    "slope_up": ("baseline_drift", lambda raw: raw + 0.08 * CLOCK),
    "slope_down": ("baseline_drift", lambda raw: raw - 0.08 * CLOCK),
    "jump_up": ("baseline_drift", lambda raw: raw + 300 * (CLOCK > 520)),
    "jump_down": ("baseline_drift", lambda raw: raw - 300 * (CLOCK > 520)),
    "nan": ("not_finite", lambda raw: np.where(CLOCK == 3000, np.nan, raw)),
    "infinity": ("not_finite", lambda raw: np.where(CLOCK == 100, np.inf, raw)),
}


@pytest.mark.parametrize("name", FAULTS)
def test_planted_fault_is_flagged_and_gets_no_amplitude(name):
    reason, spoil = FAULTS[name]
    bad = spoil(noisy_events(10))
    table = cdms.extract(np.concatenate([noisy_events(25, seed=5).astype(bad.dtype), bad]))
    assert (table["flags"][:25] == "").all()
    assert table["flags"][25:].str.contains(reason).all(), table["flags"][25:].tolist()
    assert table["PBamp"][25:].isna().all()


@pytest.mark.parametrize(
    "shape",
    [
        {"rise": 3.0, "fall": 40.0},
        {"rise": 100.0, "fall": 600.0},
        {"rise": 5.0, "fall": 1000.0},
        {"height": 120.0},
        {"height": 50000.0},
        {"noise": 0.0},
        {"noise": 0.0, "height": 300.0},
        {"start": 380.0 + 40},
    ],
    ids=str,
)
def test_healthy_pulses_of_other_shapes_are_not_flagged(shape):
    table = cdms.extract(noisy_events(30, **shape).round().astype(np.uint16))
    assert set(table["flags"]) == {""}


def test_real_events_are_flagged_as_they_were_model_labelled(data):
    flags = cdms.extract(data / "traces/umn_run68.h5")["flags"]
    assert flags[[0, 4, 15]].tolist() == [""] * 3
    for reason, events in JUDGED_BAD.items():
        assert flags[events].str.contains(reason).all(), reason


@pytest.mark.parametrize("dead", [lambda raw: 0 * raw, lambda raw: raw - 2000 * pulse()], ids=["flat", "noise"])
def test_a_dead_channel_is_reported_and_costs_no_event(dead, caplog):
    raw = noisy_events(30)
    raw[:, 0] = dead(raw[:, 0])
    table = cdms.extract(raw)
    assert "channel A is dead" in caplog.text
    assert set(table["flags"]) == {""}
    assert table.filter(like="PA").isna().all(axis=None)
    assert (table["PBr20"] == 0).all()
    assert table["PCamp"].notna().all()
    assert cdms.extract(raw[:1], calibration=table)["flags"].tolist() == [""]


def test_a_channel_that_drops_out_once_flags_that_event_alone():
    raw = noisy_events(30)
    raw[4, 2] = 0
    assert cdms.extract(raw)["flags"].tolist() == [""] * 4 + ["flat:C"] + [""] * 25
