"""Each kind of work beside its peer, on the same input, after checking that both give the same answers."""

import itertools
from typing import NamedTuple

import numpy as np

import cdms_jax as cdms
from cdms_jax import runtime
from cdms_jax.evaluation import splits
from cdms_jax.evaluation.dataset import prepare
from cdms_jax.features import CROSSINGS
from cdms_jax.models.linear.lasso import Lasso
from cdms_jax.models.linear.pruned import Pruned
from cdms_jax.models.linear.ridge import Ridge
from cdms_jax.models.moments import moments_of
from scripts.benchmarks import peers
from scripts.benchmarks.inputs import example_traces
from scripts.benchmarks.own_model import Dnn2
from scripts.benchmarks.timing import clock_of, in_turn, on_every_core

EVENTS = 100_000
PEER_EVENTS = 1000
PEER_TEMPLATES = 4  # a channel, which makes 20 amplitudes
SEEDS = 50
EPOCHS = (50, 250)  # a network's rate is that of the epochs between these
PEER_EPOCHS = 40
RIDGE = np.logspace(-3, 3, 20)
LASSO = np.logspace(-6, -1, 20)


class Row(NamedTuple):
    work: str
    unit: str
    ours: float
    peer: str
    theirs: float
    must: float
    goal: float | None
    compile_s: float

    def shown(self):
        return {
            "work": self.work,
            "ours": f"{self.ours:,.0f} {self.unit}",
            "peer": f"{self.theirs:,.{0 if self.theirs > 30 else 1}f} ({self.peer})",
            "ratio": self.ours / self.theirs,
            "must reach": self.must,
            "goal": self.goal or "",
            "met": "yes" if self.ours / self.theirs >= self.must else "NO",
            "compile (s)": max(self.compile_s, 0.0),
        }


def extraction(folder):
    traces = example_traces(folder, EVENTS)
    cases = (
        ("Baseline, filter, 16 crossings, flags", {"amplitudes": False}, "SciPy + dspeed", 10, 20),
        ("The same with the one-template filter", {"pulses": {"templates": 0}}, "+ QETpy", 13, 25),
        ("All that `extract` does by default", {}, "+ QETpy's OFnxm", 25, 50),
    )
    for work, settings, peer, must, goal in cases:
        table, first = clock_of(cdms.extract, traces, **settings)()
        with _extracting_peer(traces, table) as peers_clock:
            ours, theirs = in_turn(clock_of(cdms.extract, traces, **settings), peers_clock, rounds=3)
        _require_same_pulses(traces, table, *theirs.result[0])
        yield Row(work, "events/s", EVENTS / ours.best, peer, _peer_rate(theirs), must, goal, first - ours.best)


def precision_of_the_peer(folder):
    """A sentence on what float64 costs the crossings' peer."""
    traces = example_traces(folder, PEER_EVENTS)
    table = cdms.extract(traces, amplitudes=False)
    with _extracting_peer(traces, table) as narrow, _extracting_peer(traces, table, np.float64) as wide:
        single, double = map(_peer_rate, in_turn(narrow, wide, rounds=3))
    return f"Timed apart to compare precisions, the crossings' peer is {single / double:.2f} times as fast in float32."


def _extracting_peer(traces, table, dtype=np.float32):
    """For what this table holds."""
    fits = []
    if "PAamp" in table:
        calibration = cdms.calibration_of(table)
        fits.append((calibration.template, calibration.noise_psd))
        if calibration.basis:
            templates, csd = peers.multi_template_inputs(calibration.basis)
            fits.append((templates[:, :PEER_TEMPLATES], csd))
    return on_every_core(peers.in_batches, [(traces[:PEER_EVENTS], dtype, *fits)] * runtime.cores())


def _peer_rate(timed):
    return len(timed.result) * PEER_EVENTS / timed.best


def _require_same_pulses(traces, table, times, amplitudes):
    ours = table[:PEER_EVENTS]
    crossings = ours[[f"P{channel}{crossing}" for channel in "ABCDF" for crossing in CROSSINGS]].to_numpy()
    # A peak that is flat to float32's precision may move by one sample.
    interpolated = np.array(CROSSINGS) != "r100"
    exact = peers.crossings(traces[:PEER_EVENTS])
    assert np.abs(crossings.reshape(times.shape) - exact)[..., interpolated].max() < 0.02e-6
    assert np.abs(times - exact)[..., interpolated].max() < 0.05e-6  # the peer's own rounding in float32
    assert "PAamp" not in table or np.allclose(ours.filter(regex="amp$"), amplitudes[..., 0], rtol=1e-4)


def _splits(scan, features):
    dataset = prepare(scan, features)
    jobs = [splits.Job(splits.outer_folds(dataset, splits.Split())[0], seed) for seed in range(SEEDS)]
    return splits.training_data(dataset, jobs, splits.Split())


def networks(folder):
    scan = cdms.published_scan()
    data = _splits(scan, "reduced")
    seeds = range(runtime.cores())
    splits_of_peer = [(data.x, data.y, data.train_events(seed), data.validation_events(seed)) for seed in seeds]
    for work, model, depth, must, goal in (
        ("DNN-2, 50 seeds", "dnn2", 2, 45, 100),
        ("DNN-5, 50 seeds", "dnn5", 5, 20, 40),
        ("A user's own Flax module of DNN-2's shape", Dnn2(), 2, 15, 30),
    ):
        settings = {"model": model, "features": "reduced", "seeds": SEEDS, "align_clocks": False}
        clocks = [clock_of(cdms.train, scan, **settings, trainer={"epochs": count}) for count in EPOCHS]
        shares = [(*split, depth, PEER_EPOCHS, seed) for seed, split in enumerate(splits_of_peer)]
        with on_every_core(peers.torch_network, shares) as peers_clock:
            short, long, theirs = in_turn(*clocks, peers_clock, rounds=2)
        errors = long.result.history["validation"][:, :PEER_EPOCHS].min(axis=1)
        assert abs(np.mean(theirs.result) - errors.mean()) < 3 * errors.std(), (theirs.result, errors)
        rate = SEEDS * np.ptp(EPOCHS) / (long.best - short.best)
        peers_rate = len(shares) * PEER_EPOCHS / theirs.best
        yield Row(work, "seed-epochs/s", rate, "PyTorch", peers_rate, must, goal, short.first - short.best)


def regressions(folder):
    data = _splits(cdms.published_scan(), "timing")
    events = np.array([data.train_events(split) for split in range(SEEDS)])
    cores = runtime.cores()

    def paths():
        moments = moments_of(data)
        return np.hstack([Ridge().path(moments, [0, *RIDGE]).weights, Lasso().path(moments, LASSO).weights])[..., 0]

    shares = [(peers.linear_paths, data.x, data.y[:, 0], some, RIDGE, LASSO) for some in np.array_split(events, cores)]
    with on_every_core(peers.over_splits, shares) as peers_clock:
        (weights, first, best), theirs = in_turn(clock_of(paths), peers_clock, rounds=7)
    assert np.allclose(weights, np.concatenate(theirs.result), atol=1e-4)
    work = "OLS, 20 Ridge and 20 Lasso strengths, 50 splits"
    yield Row(work, "splits/s", SEEDS / best, "scikit-learn", SEEDS / theirs.best, 6, 10, first - best)

    pruning = clock_of(lambda: Pruned().prune(moments_of(data)).kept)
    shares = [(peers.vif_pruning, data.x, None, [one]) for one in events[:cores]]
    with on_every_core(peers.over_splits, shares) as peers_clock:
        (kept, first, best), theirs = in_turn(pruning, peers_clock, rounds=3)
    assert list(itertools.chain(*theirs.result)) == [np.flatnonzero(mask).tolist() for mask in kept[:cores]]
    work = "VIF pruning, 50 splits"
    yield Row(work, "splits/s", SEEDS / best, "statsmodels", cores / theirs.best, 1280, None, first - best)


GROUPS = (extraction, networks, regressions)
