import io

import numpy as np
import pandas as pd
import pytest

import cdms_jax as cdms
from cdms_jax.features import CROSSINGS, feature_names
from cdms_jax.selection.clock_log import ClockLog
from cdms_jax.selection.clocks import Alignment
from cdms_jax.table import derived
from tests.selection.planted import CHANNELS, US, delayed, events_at, source_scan, time_errors_us

CLEAN = source_scan()
SECOND_RUN = np.arange(200, 400)
# The steps that plots of the start times show: position, first Row, channel, samples.
PUBLISHED_SLIPS = {
    (-41.01, 100673, "A", 6),
    (-29.5, 98517, "A", 6),
    (-24.077, 58491, "B", 6),
    (-21.034, 30313, "A", 6),
    (-21.034, 59219, "B", 6),
    (-17.992, 109012, "B", 6),
    (-17.992, 118493, "D", 6),
    (-3.969, 135994, "B", 6),
    (0.0, 129865, "B", 6),
    (0.0, 174251, "D", 6),
    (0.0, 205523, "B", -8),
    (0.0, 205523, "D", -8),
}


def aligned(table):
    return Alignment.of(table).table()


def slips_in(table):
    return ClockLog.of(Alignment.of(table)).slips


def with_slips(table, slips):
    for channel, us, first in slips:
        table = delayed(table, channel, us, SECOND_RUN[first:])
    return table


def stretched(table, channels, rows, factor=1.2):
    """Pulses that rise and fall more slowly, from the same onset."""
    table = table.copy()
    for channel in channels:
        names = [f"P{channel}{crossing}" for crossing in CROSSINGS]
        times = table.loc[rows, names].to_numpy()
        onset = 2 * times[:, :1] - times[:, 1:2]
        table.loc[rows, names] = onset + factor * (times - onset)
    return derived.from_reference(table, "A")


def with_background(table, share, seed=0):
    random = np.random.default_rng(seed)
    anywhere = events_at(random.uniform(-45, 20, len(table)), random).assign(y=table["y"])
    return table.mask(pd.Series(random.random(len(table)) < share), anywhere, axis=0)


def test_the_published_slips_are_found_and_no_others(scan):
    found = {
        (float(slip.run.removesuffix(" mm")), int(slip.first), slip.channel, round(slip.delay_us / 0.8))
        for slip in slips_in(scan)
    }
    assert found == PUBLISHED_SLIPS
    assert not Alignment.of(aligned(scan)).shifts.any()


def test_real_runs_in_a_random_order_have_no_slips(scan):
    clean = aligned(scan).drop(columns="Row")
    for seed in range(5):
        assert not Alignment.of(clean.assign(event=np.random.default_rng(seed).permutation(len(scan)))).shifts.any()


@pytest.mark.parametrize(
    "slips",
    [
        [("B", 4.8, 100)],
        [("A", 4.8, 30)],
        [("F", -1.6, 90)],
        [("C", 3.3, 170)],
        [("D", 400.0, 60)],
        [("B", -6.4, 80), ("D", -6.4, 80)],
        [("A", 4.8, 80), ("C", -9.0, 80)],
        [("C", 4.8, 50), ("C", -4.8, 80)],
        [("B", 60.0, 40), ("B", 60.0, 80), ("A", 2.4, 120), ("F", 4.8, 160)],
    ],
)
def test_planted_slips_are_taken_out(slips):
    table = with_slips(CLEAN, slips)
    found = sorted((slip.events_before, slip.channel, slip.delay_us) for slip in slips_in(table))
    assert found == [
        (pytest.approx(first, abs=1), channel, pytest.approx(us, abs=0.5))
        for first, channel, us in sorted((first, channel, us) for channel, us, first in slips)
    ]
    assert np.quantile(time_errors_us(aligned(table), CLEAN), 0.998) < 0.7


DISTURBANCES = {
    "none": lambda table: table,
    "background": lambda table: with_background(table, 0.3),
    "strays": lambda table: delayed(table, "D", np.linspace(5, 20, len(table)), slice(3, None, 7)),
    "drift": lambda table: delayed(table, "C", np.arange(len(table)) * 0.04, slice(None)),
    "cycle": lambda table: delayed(table, "A", 3 * np.sin(np.arange(len(table)) / 40), slice(None)),
    "one channel's shape": lambda table: stretched(table, "C", SECOND_RUN[60:]),
    "the reference's shape": lambda table: stretched(table, "A", SECOND_RUN[60:]),
    "all shapes": lambda table: stretched(table, CHANNELS, SECOND_RUN[60:], 1.1),
    "weak events": lambda table: table.assign(PCr20=table["PCr20"].mask(table["event"] % 3 == 0)),
    "a dead channel": lambda table: table.assign(PFr20=table["PFr20"].mask(table["event"].isin(SECOND_RUN))),
}


@pytest.mark.parametrize("disturbance", DISTURBANCES)
def test_only_slips_are_slips(disturbance):
    table = DISTURBANCES[disturbance](CLEAN)
    pd.testing.assert_frame_equal(aligned(table), table)
    (slip,) = slips_in(with_slips(table, [("B", 4.8, 120)]))
    assert slip.channel == "B"
    assert slip.delay_us == pytest.approx(4.8, abs=0.6)
    assert slip.events_before == pytest.approx(120, abs=2)


def test_without_positions_a_move_of_the_source_begins_a_run():
    table = with_slips(CLEAN, [("B", 4.8, 100)])
    assert time_errors_us(aligned(table.drop(columns="y")), CLEAN).max() < 0.3
    gains = cdms.select(table.drop(columns="y").assign(time=table["event"])).filter(like="gain")
    assert (gains - 1).abs().max(axis=None) < 0.005


def test_a_move_of_the_source_is_no_slip():
    assert not slips_in(source_scan(positions=20, each=100).drop(columns="y"))


@pytest.mark.parametrize("by", ["time", "dates", "event", "Row"])
def test_the_order_of_the_rows_does_not_matter(by):
    table = with_slips(CLEAN, [("A", 4.8, 100)])
    order = table.pop("event")
    if by == "dates":
        table["time"] = pd.to_datetime(order, unit="s").astype(str)
    else:
        table[by] = 1.7e9 + order.mask(order == 5) if by == "time" else order
    shuffled = table.sample(frac=1, random_state=0)
    assert time_errors_us(aligned(shuffled).sort_index(), CLEAN).max() < 0.3


def test_without_an_order_nothing_is_done():
    table = with_slips(CLEAN, [("B", 4.8, 100)])
    for unordered in (table.drop(columns="event"), table.assign(event=table["event"] % 50, time=0.0)):
        assert not Alignment.of(unordered).shifts.any()
        assert "not aligned" in ClockLog.of(Alignment.of(unordered)).summary()


@pytest.mark.parametrize("by", ["event", "time"])
def test_events_given_twice_count_once(by):
    table = with_slips(CLEAN, [("B", 4.8, 100)]).rename(columns={"event": by})
    twice = aligned(pd.concat([table, table]))
    np.testing.assert_array_equal(twice["PBshift"], np.tile(aligned(table)["PBshift"], 2))


def test_reduced_and_absolute_times_are_aligned():
    table = with_slips(CLEAN, [("A", 4.8, 100)])
    names = feature_names("reduced", tuple(CHANNELS))
    truth = derived.matrix(CLEAN, names, "A")
    reduced = pd.DataFrame(derived.matrix(table, names, "A"), columns=names).assign(y=table["y"], Row=table["event"])
    np.testing.assert_allclose(aligned(reduced)[list(names)], truth, atol=0.4 * US)
    absolute = CLEAN.copy()
    absolute[absolute.filter(regex="P.[rf]").columns] += 400 * US
    late = absolute.copy()
    late.loc[SECOND_RUN[100:], late.filter(regex="PA[rf]").columns] += 4.8 * US
    assert time_errors_us(aligned(late), absolute).max() < 0.3


def test_no_slip_is_taken_out_twice():
    once = cdms.select(with_slips(CLEAN, [("B", 4.8, 100)]))
    assert once["PBshift"][SECOND_RUN[100:]].mean() == pytest.approx(4.8 * US, abs=0.3 * US)
    bare = pd.read_csv(io.StringIO(once.to_csv(index=False)))
    for table in (once, bare, bare.drop(columns=bare.filter(like="shift").columns), bare[310:]):
        again = cdms.select(table)
        assert time_errors_us(again, table).max() < 1e-9
        np.testing.assert_array_equal(again.filter(like="shift"), table.filter(like="shift"))


def test_each_run_is_aligned_from_its_own_events():
    table = with_slips(CLEAN, [("B", 4.8, 100)])
    np.testing.assert_array_equal(Alignment.of(table).shifts[SECOND_RUN], Alignment.of(table.loc[SECOND_RUN]).shifts)


def test_training_aligns_unless_told_not_to(tmp_path):
    table = with_slips(CLEAN, [("C", 8.0, 60), ("A", -6.4, 120)])
    options = {"model": "ridge", "split": {"positions_mm": [-33.6]}}
    runs = [
        cdms.train(CLEAN, **options),
        cdms.train(table, **options),
        cdms.train(table, align_clocks=False, **options),
    ]
    clean, mended, left_in = (run.metrics["rmse_mm"]["held_out"][0] for run in runs)
    assert mended < 1.05 * clean < left_in / 2
    assert "PBshift" not in cdms.select(table, align_clocks=False)
    folder = runs[1].save(tmp_path / "run")
    assert "Took out 2 clock slips, in 1 of 6 runs" in (folder / "report.html").read_text()
    assert cdms.load(folder).clocks == runs[1].clocks
