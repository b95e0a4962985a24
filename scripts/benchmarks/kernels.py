"""Each kind of work beside its peer, on the same input, after checking that both give the same answers."""

import functools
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
from scripts.benchmarks.timing import first_and_best, on_every_core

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
        table, first, best = first_and_best(functools.partial(cdms.extract, traces, **settings), repeats=2)
        yield Row(work, "events/s", EVENTS / best, peer, _peer_rate(traces, table), must, goal, first - best)


def precision_of_the_peer(folder):
    """A sentence on what float64 costs the crossings' peer."""
    traces = example_traces(folder, PEER_EVENTS)
    table = cdms.extract(traces, amplitudes=False)
    single, double = (_peer_rate(traces, table, dtype) for dtype in (np.float32, np.float64))
    return f"Timed once more, the crossings' peer does {single:,.0f} events/s in float32 and {double:,.0f} in float64."


def _peer_rate(traces, table, dtype=np.float32):
    """Events a second, for what this table holds."""
    fits = []
    if "PAamp" in table:
        calibration = cdms.calibration_of(table)
        fits.append((calibration.template, calibration.noise_psd))
        if calibration.basis:
            templates, csd = peers.multi_template_inputs(calibration.basis)
            fits.append((templates[:, :PEER_TEMPLATES], csd))
    shares = [(traces[:PEER_EVENTS], dtype, *fits)] * runtime.cores()
    ((times, amplitudes), *_), seconds = on_every_core(peers.in_batches, shares)
    ours = table[:PEER_EVENTS]
    crossings = ours[[f"P{channel}{crossing}" for channel in "ABCDF" for crossing in CROSSINGS]].to_numpy()
    # A peak that is flat to float32's precision may move by one sample.
    interpolated = np.array(CROSSINGS) != "r100"
    exact = peers.crossings(traces[:PEER_EVENTS])
    assert np.abs(crossings.reshape(times.shape) - exact)[..., interpolated].max() < 0.02e-6
    assert np.abs(times - exact)[..., interpolated].max() < 0.05e-6  # the peer's own rounding in float32
    assert not fits or np.allclose(ours.filter(regex="amp$"), amplitudes[..., 0], rtol=1e-4)
    return len(shares) * PEER_EVENTS / seconds


def _splits(scan, features):
    dataset = prepare(scan, features)
    jobs = [splits.Job(splits.outer_folds(dataset, splits.Split())[0], seed) for seed in range(SEEDS)]
    return splits.training_data(dataset, jobs, splits.Split())


def networks(folder):
    scan = cdms.published_scan()
    data = _splits(scan, "reduced")

    @functools.cache
    def peer(depth):
        shares = [
            (data.x, data.y, data.train_events(seed), data.validation_events(seed), depth, PEER_EPOCHS, seed)
            for seed in range(runtime.cores())
        ]
        errors, seconds = on_every_core(peers.torch_network, shares)
        return errors, len(shares) * PEER_EPOCHS / seconds

    for work, model, depth, must, goal in (
        ("DNN-2, 50 seeds", "dnn2", 2, 45, 100),
        ("DNN-5, 50 seeds", "dnn5", 5, 20, 40),
        ("A user's own Flax module of DNN-2's shape", Dnn2(), 2, 15, 30),
    ):
        settings = {"model": model, "features": "reduced", "seeds": SEEDS, "align_clocks": False}
        short, long = (functools.partial(cdms.train, scan, **settings, trainer={"epochs": count}) for count in EPOCHS)
        _, first, short_s = first_and_best(short, repeats=2)
        run, *long_s = first_and_best(long, repeats=1)
        errors, theirs = peer(depth)
        ours = run.history["validation"][:, :PEER_EPOCHS].min(axis=1)
        assert abs(np.mean(errors) - ours.mean()) < 3 * ours.std(), (errors, ours)
        rate = SEEDS * np.ptp(EPOCHS) / (min(long_s) - short_s)
        yield Row(work, "seed-epochs/s", rate, "PyTorch", theirs, must, goal, first - short_s)


def regressions(folder):
    data = _splits(cdms.published_scan(), "timing")
    events = np.array([data.train_events(split) for split in range(SEEDS)])
    cores = runtime.cores()

    def paths():
        moments = moments_of(data)
        return np.hstack([Ridge().path(moments, [0, *RIDGE]).weights, Lasso().path(moments, LASSO).weights])[..., 0]

    weights, first, best = first_and_best(paths, repeats=7)
    shares = [(peers.linear_paths, data.x, data.y[:, 0], some, RIDGE, LASSO) for some in np.array_split(events, cores)]
    theirs, seconds = on_every_core(peers.over_splits, shares)
    assert np.allclose(weights, np.concatenate(theirs), atol=1e-4)
    work = "OLS, 20 Ridge and 20 Lasso strengths, 50 splits"
    yield Row(work, "splits/s", SEEDS / best, "scikit-learn", SEEDS / seconds, 6, 10, first - best)

    kept, first, best = first_and_best(lambda: Pruned().prune(moments_of(data)).kept, repeats=7)
    theirs, seconds = on_every_core(
        peers.over_splits, [(peers.vif_pruning, data.x, None, [one]) for one in events[:cores]]
    )
    assert list(itertools.chain(*theirs)) == [np.flatnonzero(mask).tolist() for mask in kept[:cores]]
    yield Row(
        "VIF pruning, 50 splits", "splits/s", SEEDS / best, "statsmodels", cores / seconds, 1280, None, first - best
    )


GROUPS = (extraction, networks, regressions)
