import numpy as np
import pandas as pd
import pytest

import cdms_jax as cdms
from cdms_jax.selection.settings import SelectSettings
from cdms_jax.selection.stored import StoredSelection
from cdms_jax.table.record import Record
from cdms_jax.workflows.select import selection_of
from tests.selection.planted import CHANNELS, source_scan

RUNS, EACH = 13, 300
HOUR, DAY, EPOCH = 3600.0, 86400.0, 1.7e9
AMPLITUDES = [f"P{channel}amp" for channel in CHANNELS]
RUN = np.repeat(np.arange(RUNS), EACH)
PHASE = np.tile(np.arange(EACH) / EACH, RUNS)
ALL, ONE, ALTERNATE = np.ones(5), np.eye(5)[3], (-1.0) ** np.arange(5)

STARTS = {
    "back to back": HOUR * RUN,
    "short pauses": 1.2 * HOUR * RUN,
    "one a day": DAY * RUN,
    "three a day": DAY * (RUN // 3) + HOUR * (RUN % 3),
}
CHANGES = {
    "steady": lambda time, random: np.zeros((len(time), 5)),
    "sag": lambda time, random: np.outer(-0.02 * PHASE, ALL),
    "small sag": lambda time, random: np.outer(-0.005 * PHASE, ALL),
    "sag in one channel": lambda time, random: np.outer(-0.02 * PHASE, ONE),
    "unequal sags": lambda time, random: np.outer(-PHASE, random.uniform(0, 0.04, 5)),
    "opposite sags": lambda time, random: np.outer(-0.02 * PHASE, ALTERNATE),
    "warming up": lambda time, random: np.outer(-0.04 * np.exp(-5 * PHASE), ALL),
    "any slope in each run": lambda time, random: PHASE[:, None] * random.normal(0, 0.02, (RUNS, 5))[RUN],
    "daily cycle": lambda time, random: np.outer(0.03 * np.sin(2 * np.pi * time / DAY + random.uniform(0, 6)), ALL),
    "drift and sag": lambda time, random: np.outer(0.1 * np.linspace(0, 1, len(time)) - 0.02 * PHASE, ALL),
}


def selected(change, starts, seed, spoil=None, **settings):
    """The true log gains, what is left of them after selection, and the selection."""
    random = np.random.default_rng(seed)
    time = EPOCH + starts + HOUR * PHASE
    table = source_scan(RUNS, EACH, seed).filter(regex="amp|^y").assign(time=time)
    true = change(time, random)
    table[AMPLITUDES] *= np.exp(true + random.normal(0, 0.03, (RUNS, 5))[RUN])
    if spoil:
        table["time"] = spoil(time.copy(), random)
    selection = selection_of(table, SelectSettings(**settings), "The table")
    return true, true - np.log(selection.table.filter(like="gain").to_numpy()), selection


def scatter(logs):
    """In each channel. A constant gain does no harm."""
    return logs.std(axis=0)


def stated_error(selection):
    return np.sqrt(np.mean([curve.error**2 for curve in selection.drift.curves], axis=(0, 2)))


@pytest.mark.parametrize("starts", STARTS)
@pytest.mark.parametrize("change", CHANGES)
def test_the_correction_is_never_worse_than_none(change, starts):
    true, left, selection = selected(CHANGES[change], STARTS[starts], seed=len(change) + len(starts))
    assert scatter(left).mean() <= scatter(true).mean() + stated_error(selection).mean()
    assert (scatter(left) <= scatter(true) + 2 * stated_error(selection)).all()
    assert stated_error(selection).max() < 0.01


@pytest.mark.parametrize("starts", STARTS)
def test_a_sag_is_taken_out(starts):
    true, left, _ = selected(CHANGES["sag"], STARTS[starts], seed=1)
    assert scatter(left).max() < 0.3 * scatter(true).min()


@pytest.mark.parametrize("pattern", [ALL, ALTERNATE, ONE], ids=["all channels", "alternating", "one channel"])
def test_a_drift_is_followed_across_runs(pattern):
    """In one channel alone it cannot be told from a sag, so that takes the user's word."""

    def drift(time, random):
        return np.outer(np.linspace(0, 0.15, len(time)), pattern)

    true, left, selection = selected(drift, STARTS["back to back"], seed=2, continuous_gain=pattern is ONE)
    assert selection.drift.across_runs
    assert scatter(left).max() < 0.25 * scatter(true).max()


@pytest.mark.parametrize("wrong", [0.0, np.nan, 4e9, EPOCH - 2 * HOUR, EPOCH + 5.5 * HOUR])
@pytest.mark.parametrize("count", [1, 150])
def test_bad_timestamps_cost_their_own_events_only(wrong, count):
    def spoil(time, random):
        time[random.choice(len(time), count, replace=False)] = wrong
        return time

    true, left, _ = selected(CHANGES["sag"], STARTS["back to back"], 3, spoil)
    assert scatter(left).max() < 0.45 * scatter(true).min()


def test_stored_gains_are_those_applied_and_reach_no_other_run():
    table = source_scan(RUNS, EACH).assign(time=HOUR * (RUN + PHASE))
    table[AMPLITUDES] *= 1 - 0.03 * PHASE[:, None]
    clean = cdms.select(table)
    stored = StoredSelection.of(Record.of(clean))
    np.testing.assert_allclose(stored.with_gains(table)[AMPLITUDES], clean[AMPLITUDES], rtol=1e-12)
    assert stored.with_gains(clean) is clean
    # Times that count from a file's start say nothing of when another file was taken.
    unlabelled = table.drop(columns="y")
    assert stored.with_gains(unlabelled) is unlabelled
    another = source_scan(RUNS, EACH, seed=1).assign(time=table["time"])
    assert stored.for_input(another).with_gains(another) is another
    for part in (table, table[1:20], table[900:1200], clean):
        assert stored.for_input(part) is stored
    joined = stored.with_gains(pd.concat([table, another.drop(columns="y")]))
    np.testing.assert_allclose(joined[AMPLITUDES], pd.concat([clean, another])[AMPLITUDES], rtol=1e-12)


def test_a_selection_of_format_1_keeps_its_gains_and_bounds():
    gains = [[0.0, 10.0], [[1.0, 2.0]] * 5, [[0.0, 0.0]] * 5]
    kept = {"settings": {}, "channels": list(CHANNELS), "reference": "A", "gains": gains}
    stored = StoredSelection.of(Record(selection=kept | {"bounds": {"energy": [[13.0], [19.0]]}}))
    table = source_scan(3, 1).drop(columns="y").assign(time=[0.0, 10.0, 11.0])
    corrected = stored.with_gains(table)
    np.testing.assert_allclose(table["PBamp"] / corrected["PBamp"], [1, 2, 1])
    assert stored.failures(corrected)["energy"].tolist() == [False, True, False]
    assert not stored.for_any_event().failures(corrected)
