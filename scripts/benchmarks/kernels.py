"""Each kind of work beside its peer, on the same input, after checking that both give the same answers."""

import dataclasses
import itertools

import h5py
import jax
import numpy as np
import pandas as pd

import cdms_jax as cdms
from cdms_jax import runtime
from cdms_jax.evaluation import splits
from cdms_jax.evaluation.dataset import prepare
from cdms_jax.features import CROSSINGS
from cdms_jax.models.linear.lasso import Lasso
from cdms_jax.models.linear.pruned import Pruned
from cdms_jax.models.linear.ridge import Ridge
from scripts.benchmarks import peers
from scripts.benchmarks.timing import first_and_best, on_every_core

EVENTS, PEER_EVENTS, SEEDS, EPOCHS, PEER_EPOCHS = 100_000, 1000, 50, 500, 40
RIDGE, LASSO = np.logspace(-3, 3, 20), np.logspace(-6, -1, 20)


def example_traces(folder, events, name="example", **settings):
    """A simulated scan's traces, repeated up to this many events."""
    path = folder / f"{name}.h5"
    if not path.exists():
        cdms.simulate(path, **{"events_per_position": 80, "seed": 11} | settings)
    with h5py.File(path) as file:
        distinct = np.random.default_rng(0).permutation(file["traces"][:])
    return distinct[np.arange(events) % len(distinct)]


def row(work, peer, ours, theirs, unit, first_s, best_s, must, goal, flops, read_bytes):
    """`ours` and `theirs` are rates in `unit`; `flops` and `read_bytes` are the least that the work needs."""
    return {
        "work": work,
        "ours": f"{ours:,.0f} {unit}",
        "peer": f"{theirs:,.{0 if theirs > 30 else 1}f} ({peer})",
        "ratio": ours / theirs,
        "must reach": must,
        "goal": goal,
        "compile (s)": max(first_s - best_s, 0.0),
        "flops": flops / best_s,
        "bytes": read_bytes / best_s,
        "rate": ours,
    }


def extraction(folder):
    traces, cores = example_traces(folder, EVENTS), runtime.cores()
    channel_samples = traces.size
    for amplitudes, work, peer, must, flops in (
        (False, "Baseline, filter, 16 crossings, flags", "SciPy + dspeed", 5, 20 * channel_samples),
        (True, "The same with the optimal filter", "+ QETpy", 10, (20 + 5 * 12 + 6) * channel_samples),
    ):
        table, first, best = first_and_best(lambda amplitudes=amplitudes: cdms.extract(traces, amplitudes=amplitudes))
        calibration = cdms.calibration_of(table) if amplitudes else None
        shares = [(traces[:PEER_EVENTS], calibration and (calibration.template, calibration.noise_psd))] * cores
        ((times, fits), *_), seconds = on_every_core(peers.in_batches, shares)
        ours = table[[f"P{channel}{crossing}" for channel in "ABCDF" for crossing in CROSSINGS]][
            :PEER_EVENTS
        ].to_numpy()
        # A peak that is flat to float32's precision may move by one sample.
        assert np.abs(ours.reshape(times.shape) - times)[..., np.array(CROSSINGS) != "r100"].max() < 0.02e-6
        assert not amplitudes or np.allclose(table.filter(like="amp")[:PEER_EVENTS], fits[..., 0], rtol=1e-4)
        yield row(
            work,
            peer,
            EVENTS / best,
            cores * PEER_EVENTS / seconds,
            "events/s",
            first,
            best,
            must,
            2 * must,
            flops,
            traces.nbytes,
        )


def _splits(scan, features):
    dataset = prepare(scan, features)
    jobs = [splits.Job(splits.outer_folds(dataset, splits.Split())[0], seed) for seed in range(SEEDS)]
    return splits.training_data(dataset, jobs, splits.Split())


def networks(scan):
    data, cores = _splits(scan, "reduced"), runtime.cores()
    for depth, must in ((2, 25), (5, 15)):
        options = {"model": f"dnn{depth}", "features": "reduced", "seeds": SEEDS, "split": {"inner_folds": 0}}
        run, first, best = first_and_best(lambda options=options: cdms.train(scan, **options), repeats=1)
        shares = [
            (data.x, data.y, data.train_events(seed), data.validation_events(seed), depth, PEER_EPOCHS, seed)
            for seed in range(cores)
        ]
        errors, seconds = on_every_core(peers.torch_network, shares)
        ours = run.history["validation"][:, :PEER_EPOCHS].min(axis=1)
        assert abs(np.mean(errors) - ours.mean()) < 3 * ours.std(), (errors, ours)
        weights = 19 * 32 + (depth - 2) * 32 * 32 + 32
        flops = SEEDS * EPOCHS * weights * (6 * data.train_counts[0] + 2 * data.validation_counts[0])
        rates = SEEDS * EPOCHS / best, cores * PEER_EPOCHS / seconds
        yield row(
            f"DNN-{depth}, 50 seeds",
            "PyTorch",
            *rates,
            "seed-epochs/s",
            first,
            best,
            must,
            2 * must,
            flops,
            SEEDS * EPOCHS * 5636 * 80,
        )


def regressions(scan):
    data, cores = _splits(scan, "timing"), runtime.cores()
    flops = 2 * 2 * 81**2 * (5636 + SEEDS * 1127)  # the Gram matrices, in float64, which costs double

    def paths():
        moments = dataclasses.replace(data).moments
        return np.hstack([Ridge().path(moments, [0, *RIDGE]).weights, Lasso().path(moments, LASSO).weights])[..., 0]

    weights, first, best = first_and_best(paths, repeats=7)
    shares = [
        (peers.linear_paths, data.x, data.y[:, 0], masks, RIDGE, LASSO)
        for masks in np.array_split([data.train_events(split) for split in range(SEEDS)], cores)
    ]
    theirs, seconds = on_every_core(peers.over_splits, shares)
    assert np.allclose(weights, np.concatenate(theirs), atol=1e-4)
    work = "OLS, 20 Ridge and 20 Lasso strengths, 50 splits"
    yield row(
        work, "scikit-learn", SEEDS / best, SEEDS / seconds, "splits/s", first, best, 3, 10, flops, SEEDS * 1127 * 640
    )

    kept, first, best = first_and_best(lambda: Pruned().prune(dataclasses.replace(data).moments).kept, repeats=7)
    theirs, seconds = on_every_core(
        peers.over_splits, [(peers.vif_pruning, data.x, None, [data.train_events(core)]) for core in range(cores)]
    )
    assert list(itertools.chain(*theirs)) == [np.flatnonzero(mask).tolist() for mask in kept[:cores]]
    yield row(
        "VIF pruning, 50 splits",
        "statsmodels",
        SEEDS / best,
        cores / seconds,
        "splits/s",
        first,
        best,
        50,
        200,
        flops,
        SEEDS * 1127 * 640,
    )


def machine_limits():
    """Float32 operations a second in a large matrix product, and bytes a second in a large sum."""
    square, long = jax.numpy.ones((2048, 2048)), jax.numpy.ones((2**14, 2**14))
    product, total = jax.jit(lambda x: runtime.matmul(x, x)), jax.jit(lambda x: x.sum(axis=1))
    return (
        2 * 2048**3 / first_and_best(lambda: product(square).block_until_ready())[2],
        long.nbytes / first_and_best(lambda: total(long).block_until_ready())[2],
    )


def run(folder):
    scan = cdms.published_scan()
    table = pd.DataFrame([*extraction(folder), *networks(scan), *regressions(scan)])
    flops, bandwidth = machine_limits()
    table["of arithmetic limit (%)"], table["of memory limit (%)"] = (
        100 * table.pop("flops") / flops,
        100 * table.pop("bytes") / bandwidth,
    )
    return (
        table,
        f"A large matrix product runs at {flops / 1e9:.0f} GFLOP/s here, "
        f"and a large sum reads {bandwidth / 1e9:.0f} GB/s.",
    )
