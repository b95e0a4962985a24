"""The accelerator's way through extraction, run on the CPU."""

import jax
import numpy as np
import pytest

import cdms_jax as cdms
from cdms_jax import runtime
from cdms_jax.io.buffers import empty_aligned, surrounding
from cdms_jax.pulses import batch
from scripts.studies.multi_template import WINDOWS


@pytest.fixture
def accelerator(monkeypatch):
    """Gives a function that switches to that way, with memory for so many events, and lists the calls' sizes."""
    caches = (batch.timing_kernel, batch.fitting_kernel, batch._batches)
    on_device = batch.on_device

    def switch(room):
        sizes = []

        def limited(raw, *others):
            sizes.append(len(raw))
            if len(raw) > room:
                raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate")
            return on_device(raw, *others)

        for cache in caches:
            cache.cache_clear()
        monkeypatch.setenv(runtime.ACCELERATOR_PATH, "1")
        monkeypatch.setattr(batch, "on_device", limited)
        return sizes

    yield switch
    for cache in caches:
        cache.cache_clear()


def test_few_events_take_a_small_call_and_give_the_cpus_answers(traces, table, accelerator):
    filters = cdms.calibration_of(table).filters(tuple("ABCDF"), WINDOWS)
    expected = batch.measure(traces[:9], filters, WINDOWS)
    sizes = accelerator(room=10**6)
    measured = batch.measure(traces[:9], filters, WINDOWS)
    assert sizes == [12]
    np.testing.assert_array_equal(measured.faults, expected.faults)
    np.testing.assert_allclose(measured.times, expected.times, atol=0.01)
    np.testing.assert_allclose(measured.fit[..., 0], expected.fit[..., 0], rtol=1e-5)
    np.testing.assert_allclose(measured.amplitudes, expected.amplitudes, atol=0.05)


def test_a_batch_that_is_not_full_goes_in_pieces_of_the_next_size(traces, accelerator):
    many = np.tile(traces, (4, 1, 1))
    expected = batch.measure(many, None, WINDOWS)
    sizes = accelerator(room=10**6)
    np.testing.assert_allclose(batch.measure(many, None, WINDOWS).height, expected.height, rtol=1e-6)
    assert sizes == [batch.events_per_call(*many.shape[1:]) // 8] * 3


def test_a_device_that_runs_out_of_memory_gets_smaller_batches_from_then_on(traces, accelerator):
    expected = batch.measure(traces, None, WINDOWS)
    sizes = accelerator(room=20)
    np.testing.assert_allclose(batch.measure(traces, None, WINDOWS).height, expected.height, rtol=1e-6)
    sizes.clear()
    batch.measure(traces, None, WINDOWS)
    assert sizes == [12] * 5
    accelerator(room=0)
    with pytest.raises(cdms.CdmsError, match="too little free memory"):
        batch.measure(traces, None, WINDOWS)


@pytest.mark.parametrize("offset", [0, 2, 16, 62, 1])
def test_traces_give_the_same_answers_wherever_they_lie_in_memory(traces, offset):
    size = batch.events_per_call(*traces.shape[1:])
    many = traces[np.arange(2 * size) % len(traces)]
    memory = empty_aligned((many.nbytes + 128,), np.uint8)
    memory[:] = 255
    moved = np.ndarray(many.shape, many.dtype, memory, offset)
    moved[...] = many
    expected = batch.measure(traces, None, WINDOWS)
    measured = batch.measure(moved, None, WINDOWS)
    np.testing.assert_array_equal(measured.times, expected.times[np.arange(len(many)) % len(traces)])


def test_only_the_ends_of_an_array_and_scattered_slices_are_copied():
    values = np.arange(4000, dtype=np.uint16).reshape(10, 400).copy()
    for some, shared in ((values[1:9], True), (values[5:], False), (values, False), (values[1:9:2], False)):
        memory, start = surrounding(some)
        assert (memory.ctypes.data % 64, memory.nbytes - some.nbytes) == (0, 64)
        assert np.shares_memory(memory, values) == shared
        np.testing.assert_array_equal(memory[start:][: some.size], some.ravel())


@pytest.mark.skipif(not runtime.has_only_cpus(), reason="only a CPU has Eigen's threads")
def test_just_the_kernel_with_an_fft_goes_without_eigens_threads(traces, table, monkeypatch):
    """With them an FFT on every core can deadlock, and without them small products are slow."""
    jit, seen = jax.jit, set()

    def recording(function, compiler_options=None, **options):
        if compiler_options is None:  # a part of a kernel
            return jit(function, **options)

        def kernel(*arguments):
            has_fft = "stablehlo.fft" in jit(function).lower(*arguments).as_text()
            seen.add((has_fft, compiler_options.get("xla_cpu_multi_thread_eigen", True)))
            return jax.eval_shape(function, *arguments)

        return kernel

    filters = cdms.calibration_of(table).filters(tuple("ABCDF"), WINDOWS)
    monkeypatch.setattr(jax, "jit", recording)
    timing = batch.timing_kernel.__wrapped__(WINDOWS)((32, None), traces[:32])
    batch.fitting_kernel.__wrapped__(WINDOWS)((32, filters), (traces[:32], timing, np.zeros(32, bool)))
    assert seen == {(False, True), (True, False)}
