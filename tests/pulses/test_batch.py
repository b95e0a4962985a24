"""The accelerator's way through extraction, run on the CPU."""

import jax
import numpy as np
import pytest

import cdms_jax as cdms
from cdms_jax import runtime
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
