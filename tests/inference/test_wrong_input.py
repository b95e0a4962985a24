"""No mistreated input gets plausible wrong answers from the default model, and sound inputs keep their events."""

import functools
import inspect
import itertools

import numpy as np
import pandas as pd
import pytest

import cdms_jax as cdms
from cdms_jax import CdmsError, features
from cdms_jax.inference import stream
from tests import samples


def exchanged(table, one, other):
    partner = {one: other, other: one}

    def renamed(name):
        parsed = features.parse(name)
        return features.column(partner.get(parsed[0], parsed[0]), parsed[1]) if parsed else name

    return table.rename(columns=renamed)


def with_times(table, change):
    names = [name for name in table if features.is_time(name) and not name.endswith("delay")]
    return table.assign(**{name: change(table[name], *features.parse(name)) for name in names})


def rotated(table):
    first, second, third = features.channels_of(table)[1:4]
    return exchanged(exchanged(table, first, second), second, third)


def noisy(table):
    random = np.random.default_rng(0)
    shifts = {channel: random.normal(0, 12e-6, len(table)) for channel in features.channels_of(table)}
    return with_times(table, lambda times, channel, _: times + shifts[channel])


MISTREATMENTS = {
    "three channels rotated": rotated,
    "half the sample rate": lambda table: with_times(table, lambda times, *_: 2 * times),
    "twice the sample rate": lambda table: with_times(table, lambda times, *_: times / 2),
    "a slower detector": lambda table: with_times(table, lambda times, *_: 1.4 * times),
    "a late channel": lambda table: with_times(
        table, lambda times, channel, _: times + 40e-6 * channel.startswith("C")
    ),
    "jittering clocks": noisy,
    "milliseconds": lambda table: with_times(table, lambda times, *_: 1e3 * times),
    "channels of different events": lambda table: with_times(
        table, lambda times, channel, _: np.roll(times, len(times) // 2 * channel.startswith("D"))
    ),
}


def outcome(run, table):
    """The share of rows without a flag, and the share of those within two σ."""
    try:
        predicted = run.predict(table.drop(columns=["x", "y"], errors="ignore"))
    except CdmsError:
        return 0.0, np.nan
    clean = (predicted["flags"] == "").to_numpy()
    pulls = [
        (predicted[f"{name}_pred"] - table.get(f"true_{name}", table.get(name))) / predicted[f"{name}_sigma"]
        for name in run.predictor.targets
    ]
    return clean.mean(), np.mean(np.abs(pulls)[:, clean] <= 2) if clean.any() else np.nan


@pytest.fixture(scope="module")
def cases(request):
    """For each kind of scan, a model and a sound new table."""

    @functools.cache
    def case(kind):
        if kind == "real":
            scan = request.getfixturevalue("scan")
            return cdms.train(scan), scan
        trained, new = {
            "line": (samples.LINE_SCAN, samples.NEW_LINE_SCAN),
            "face": (samples.FACE_SCAN, samples.FACE_RUN),
        }[kind]
        return cdms.train(samples.simulated(**trained), features="timing", refit=True), samples.simulated(**new)

    return case


@pytest.mark.parametrize("kind", ["real", "line", "face"])
def test_the_matrix_of_mistreatments(cases, kind):
    run, sound = cases(kind)
    kept, covered = outcome(run, sound)
    assert kept >= 0.95
    assert covered >= 0.85
    pairs = list(itertools.combinations(features.channels_of(sound), 2))
    pairs = [pairs[index] for index in np.random.default_rng(0).permutation(len(pairs))[:10]]
    changes = MISTREATMENTS | {pair: functools.partial(exchanged, one=pair[0], other=pair[1]) for pair in pairs}
    for name, change in changes.items():
        kept, covered = outcome(run, change(sound.iloc[:: 1 + len(sound) // 700]))
        assert kept <= 0.05 or covered >= 0.85, (name, kept, covered)


@pytest.mark.parametrize(("kind", "one", "other"), [("real", "B", "F"), ("face", "CS1", "DS1")])
def test_two_exchanged_channels_are_named_and_flag_every_row(cases, kind, one, other, caplog):
    run, sound = cases(kind)
    assert run.predict(exchanged(sound, one, other))["flags"].str.contains("run_unlike_training").all()
    assert f"{one} and {other}" in caplog.text


def test_a_line_scan_does_not_place_events_from_all_over_the_face(cases, caplog):
    predicted = cases("line")[0].predict(samples.simulated(uniform="face", events=300, seed=2))
    assert (predicted["flags"] != "").all()
    assert "off the line" in caplog.text


def test_a_source_run_with_background_at_a_new_position_passes(cases):
    table = samples.simulated(positions_mm=(-15.0,), events_per_position=300, faults={"background": 0.2}, seed=5)
    predicted = cases("line")[0].predict(table)
    assert (predicted["flags"][~table["background"]] == "").mean() >= 0.95
    assert outcome(cases("line")[0], table)[1] >= 0.85


def test_every_real_run_passes_when_it_is_left_out(scan):
    for position, run in scan.groupby("y"):
        model = cdms.train(scan, model="ols", split={"positions_mm": [position], "inner_folds": 0}, align_clocks=False)
        assert (model.predict(run)["flags"] == "").mean() >= 0.95, position


def test_one_miswired_file_among_several_is_flagged_alone_however_it_is_streamed(cases, monkeypatch):
    run, sound = cases("line")
    table = pd.concat([sound.assign(file="good"), exchanged(sound, "C", "D").assign(file="bad")], ignore_index=True)
    monkeypatch.setattr(stream, "_BYTES_TO_KEEP", 0)
    pieces = [table[start : start + 97] for start in range(0, len(table), 97)]
    streamed = pd.concat(stream.Stream(run.predictor, "pieces", lambda: pieces, run.predictor.record))
    for predicted in (run.predict(table), streamed):
        assert predicted["flags"].str.contains("run_unlike").tolist() == (table["file"] == "bad").tolist()


@pytest.mark.parametrize("model", ["blend", "ols"])
def test_events_beyond_the_scan_get_honest_error_bars(cases, model):
    run, table = cases("face")
    run = run if model == "blend" else cdms.train(samples.simulated(**samples.FACE_SCAN), model=model, refit=True)
    radius = np.hypot(table["true_x"], table["true_y"])
    edge = run.predict(table)[radius > 45].query("flags == ''")
    assert ((edge["radius_pred"] - radius[edge.index]).abs() <= 2 * edge["radius_sigma"]).mean() >= 0.85


def test_jitter_in_the_labels_changes_no_error(scan):
    jittered = scan.assign(y=scan["y"] + np.random.default_rng(0).normal(0, 0.05, len(scan)))
    exact, rough = (cdms.train(table, model="ols").metrics for table in (scan, jittered))
    assert [one["held_out"] for one in rough["positions"]] == [one["held_out"] for one in exact["positions"]]
    assert rough["rmse_mm"]["held_out"] == pytest.approx(exact["rmse_mm"]["held_out"], abs=0.03)
    assert rough["inner_rmse_mm"] == pytest.approx(exact["inner_rmse_mm"], abs=0.05)


def test_arguments_of_the_wrong_type_are_named(ridge_run, table):
    run = cdms.load(ridge_run)
    with pytest.raises(cdms.CdmsError, match="x must be an array, not DataFrame"):
        inspect.unwrap(type(run.predictor).function)(run.predictor, table)  # without the tests' own check of shapes
    with pytest.raises(cdms.CdmsError, match="radius must be a number"):
        run.fiducial("30")
    with pytest.raises(cdms.CdmsError, match="correct_gain must be true or false"):
        run.predict(table, correct_gain="no")
