"""The accelerator's code path, run on whatever device there is, with its calls, compilations and bytes counted."""

import functools
import os
import sys
from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest import mock

import jax
import numpy as np

import cdms_jax as cdms
from cdms_jax import runtime
from scripts.benchmarks.inputs import example_traces


@dataclass
class Traffic:
    calls: int = 0
    bytes_in: int = 0  # sent from the host
    bytes_out: int = 0  # of all results, some of which stay on the device
    programs: dict = field(default_factory=dict)  # each kernel and shape that had to be compiled, with its arguments

    def shown(self, job):
        sizes = {"MB to the device": self.bytes_in / 2**20, "MB of results": self.bytes_out / 2**20}
        return {"job": job, "calls": self.calls, "compilations": len(self.programs), **sizes}


@contextmanager
def accelerator_path():
    """Yields a function that runs a job, and returns its result and its traffic."""
    counts = [Traffic()]
    compile_sharded = runtime.compile_sharded
    device_put = jax.device_put

    def counted_kernel(function, **options):
        kernel = compile_sharded(function, **options)

        def call(*arguments):
            result = kernel(*arguments)
            shapes = jax.tree.map(
                lambda leaf: jax.ShapeDtypeStruct(np.shape(leaf), jax.numpy.result_type(leaf)), arguments
            )
            counts[-1].programs[kernel, str(shapes)] = (shapes, jax.config.jax_enable_x64)
            counts[-1].calls += 1
            counts[-1].bytes_in += _bytes_of(arguments, np.ndarray)
            counts[-1].bytes_out += _bytes_of(result, jax.Array)
            return result

        return call

    def counted_put(tree, *others, **named):
        counts[-1].bytes_in += _bytes_of(tree, np.ndarray)
        return device_put(tree, *others, **named)

    def count(job):
        counts.append(Traffic())
        return job(), counts[-1]

    with (
        mock.patch.dict(os.environ, {runtime.ACCELERATOR_PATH: "1"}),
        mock.patch.object(runtime, "compile_sharded", counted_kernel),
        mock.patch.object(runtime.batches, "compile_sharded", counted_kernel),  # for the kernel that takes rows
        mock.patch.object(jax, "device_put", counted_put),
    ):
        forget_kernels()
        try:
            yield count
        finally:
            forget_kernels()


def _bytes_of(tree, kind):
    return sum(leaf.nbytes for leaf in jax.tree.leaves(tree) if isinstance(leaf, kind))


def forget_kernels():
    for name, module in list(sys.modules.items()):
        for value in vars(module).values() if name.startswith("cdms_jax.") else ():
            if hasattr(value, "cache_clear"):
                value.cache_clear()


def traffic(folder):
    scan = cdms.published_scan()
    traces = example_traces(folder, 1000)
    table = cdms.extract(folder / "example.h5")
    with accelerator_path() as count:
        run, counted = count(functools.partial(cdms.train, table))
        yield counted.shown("`train` on waveforms, 1,040 events")
        jobs = {
            "`extract`, 1 event": functools.partial(cdms.extract, traces[:1], calibration=table),
            "`extract`, 1,000 events": functools.partial(cdms.extract, traces, calibration=table),
            "`predict`, 1,040 rows": functools.partial(run.predict, table),
            "`train`": functools.partial(cdms.train, scan),
            "`train split=leave_one_out`": functools.partial(cdms.train, scan, split="leave_one_out"),
            "`train model=lasso seeds=50`": functools.partial(cdms.train, scan, model="lasso", seeds=50),
            "`train model=dnn2 seeds=50 trainer.epochs=10`": functools.partial(
                cdms.train, scan, model="dnn2", features="reduced", seeds=50, trainer={"epochs": 10}
            ),
        }
        for name, job in jobs.items():
            yield count(job)[1].shown(name)


GROUPS = (traffic,)
