"""The exported functions, under the user's own transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import cdms_jax as cdms
from cdms_jax.features import CROSSINGS
from cdms_jax.flags import Flag
from scripts.benchmarks import peers
from tests.samples import noisy_events, pulse


def test_a_trace_is_measured_under_jit_and_vmap():
    raw = noisy_events(4, channels=1)
    raw[3] += 1000 * pulse(start=1500)
    measured = jax.jit(jax.vmap(cdms.measure_trace))(raw[:, 0])
    times = np.asarray(measured.crossings[:3])
    np.testing.assert_allclose(times - times[:, 1:2], peers.crossings(raw[:3])[:, 0], atol=0.02e-6)
    assert times[:, 1] == pytest.approx(0.8e-6 * ((pulse() > 0.2).argmax() - 501), abs=1e-6)
    assert measured.height == pytest.approx(2000, rel=0.01)
    assert measured.flag_mask.tolist() == [0, 0, 0, Flag.PILE_UP]
    with pytest.raises(cdms.CdmsError, match="vmap"):
        cdms.measure_trace(raw)


def test_gradients_are_those_of_scipy_and_dspeed_even_beside_a_missing_crossing():
    trace = noisy_events(1, channels=1, fall=2600.0) - 9000
    nudge = 0.01 * np.random.default_rng(0).normal(size=4096)
    assert np.isnan(peers.crossings(trace)[0, 0, -1])

    def rise(values):
        crossings = cdms.measure_trace(values).crossings
        return crossings[CROSSINGS.index("r80")] - crossings[CROSSINGS.index("r20")]

    gradient = jax.jit(jax.grad(rise))(trace[0, 0])
    after, before = (peers.crossings(trace + sign * nudge)[0, 0, CROSSINGS.index("r80")] for sign in (1, -1))
    assert gradient @ nudge == pytest.approx((after - before) / 2, rel=1e-2)


def test_an_event_gets_the_tables_columns_and_finite_gradients_beside_a_dead_channel(traces):
    raw = traces.copy()
    raw[:, 1] = 0
    table = cdms.extract(raw)
    measure = cdms.event_function(table)
    raw = raw[:4].astype(np.float32)

    def loss(event):
        columns = measure(event)
        return columns["PAamp"] + columns["PCamp0"] + 1e7 * columns["PDr50"], columns

    gradients, columns = jax.jit(jax.vmap(jax.grad(loss, has_aux=True)))(raw)
    assert not columns.pop("flag_mask").any()
    assert set(columns) == set(table.filter(regex="^(P|fit_)"))
    for name in columns.keys() - set(table.filter(like="PB")):
        scale = table[name].abs().max()
        np.testing.assert_allclose(columns[name], table[name][:4], atol=2e-3 * scale, err_msg=name)
    assert jnp.isfinite(gradients).all()
    # Amplitudes grow in proportion to the pulse, and times do not change with it.
    growth = (gradients * (raw - 8000)).sum(axis=(1, 2))
    np.testing.assert_allclose(growth, columns["PAamp"] + columns["PCamp0"], rtol=2e-3)


@pytest.mark.parametrize(("kind", "offset"), [("int32", 2**30), ("uint32", 2**31), ("int64", 2**40), (">u2", 0)])
def test_wide_and_big_endian_integers_are_measured_like_others(kind, offset):
    trace = noisy_events(1, channels=1)[0, 0].round()
    expected = cdms.measure_trace(trace.astype("uint16"))
    measured = cdms.measure_trace((trace + offset).astype(kind))
    np.testing.assert_allclose(measured.crossings, expected.crossings, atol=1e-9)
    assert measured.flag_mask == 0
