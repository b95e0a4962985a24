import logging
import os
from pathlib import Path

import h5py
import jax
import numpy as np
import pandas as pd
import pytest

import cdms_jax as cdms
from cdms_jax import CdmsError
from scripts.studies.gains import with_gains
from tests import samples

WEAK_RUN = samples.FACE_RUN | {"spectrum": "falling", "range_kev": (0.25, 20), "seed": 3}


@pytest.fixture(scope="module")
def face_run():
    return cdms.train(samples.simulated(**samples.FACE_SCAN), refit=True)


def truly_passing(table, passes, radius_mm):
    inner = np.hypot(table["true_x"], table["true_y"]) <= radius_mm
    return {"kept": passes[inner].mean(), "leaked": passes[~inner].mean()}


@pytest.mark.pdfs
def test_one_command_takes_a_low_energy_run_to_a_table_and_a_page(face_run, cli):
    table = samples.simulated(samples.FACE_SCAN, **WEAK_RUN)
    cdms.write_table(table, "new.parquet")
    printed = cli("physics", face_run.save("run"), "new.parquet", "--radius", "38", "-o", "physics").out
    events, shares = cdms.read_table("physics/events.parquet"), pd.read_csv("physics/efficiency.csv")
    assert (events["flags"] == "").mean() >= 0.95
    assert events["fiducial"].equals((events["flags"] == "") & (events["radius_pred"] <= 38))
    assert f"{events['fiducial'].sum()} pass the fiducial cut at 38 mm" in printed
    assert Path("physics/report.html").read_text().count("<figure>") == 4
    assert shares["energy_kev"].tolist()[:3] == [0.25, 0.5, 1]
    weak = table["energy_kev"] < 1
    for name, share in truly_passing(table[weak], events["fiducial"][weak], 38).items():
        assert shares[f"{name}_low"][1] <= share <= shares[f"{name}_high"][1]


@pytest.mark.parametrize(("radius_mm", "widest"), [(25, 0.25), (35, 0.25), (40, 0.5)])
def test_the_quoted_shares_cover_those_of_uniform_events(face_run, radius_mm, widest):
    table = samples.simulated(samples.FACE_SCAN, **samples.FACE_RUN)
    quoted = face_run.fiducial(radius_mm).set_index("cut_mm").loc[radius_mm]
    for name, share in truly_passing(table, face_run.physics(table, radius_mm).table["fiducial"], radius_mm).items():
        assert quoted[f"{name}_low"] <= share <= quoted[f"{name}_high"] < quoted[f"{name}_low"] + widest


@pytest.mark.parametrize("new", [samples.FACE_RUN, WEAK_RUN], ids=["some_pass", "all_flagged"])
def test_the_efficiency_of_waveforms_is_not_quoted_for_a_table_of_times(face_run, new):
    table = samples.simulated(samples.FACE_SCAN, **new)
    physics = face_run.physics(table.drop(columns=table.filter(regex=r"amp\d").columns))
    assert physics.table["fiducial"].any() == (new is samples.FACE_RUN)
    with pytest.raises(CdmsError, match="have only times" if new is samples.FACE_RUN else "every event is flagged"):
        _ = physics.efficiency


@pytest.mark.parametrize(("crystal_mm", "settings"), [(50, {}), (38, {"crystal_radius_mm": 38})])
def test_with_gaussian_errors_the_curve_is_the_integral_over_the_area(crystal_mm, settings):
    from scipy.stats import norm

    table = samples.linear_table(50, 100, features=1, noise=0.0).assign(y=lambda rows: rows["y"] * crystal_mm / 42)
    table["f0"] = table["y"] + np.random.default_rng(0).normal(0, 1.5, len(table))
    curve = cdms.train(table, model="ols", features=["f0"], **settings).fiducial(30)
    radii = np.arange(0.05, crystal_mm, 0.1)
    slope, intercept = np.polyfit(-table["f0"], -table["y"], 1)  # least squares pulls towards the mean
    passing = norm.cdf((30 - intercept - slope * radii) / (1.5 * slope))
    at_the_cut = curve.set_index("cut_mm").loc[30]
    for name, side in (("kept", radii <= 30), ("leaked", radii > 30)):
        assert at_the_cut[name] == pytest.approx(np.average(passing, weights=radii * side), abs=0.005)
    assert curve["kept"].is_monotonic_increasing


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda scan: scan[scan["y"] >= 0], "leaves out a sector of 180 degrees"),
        (lambda scan: scan.assign(x=scan["x"] + 50, y=scan["y"] + 50), "count from the crystal's axis"),
        (lambda scan: scan.rename(columns={"x": "x_mm"}), "moved in other directions too"),
    ],
    ids=["half_the_face", "from_a_corner", "x_under_another_name"],
)
def test_it_declines_for_a_scan_that_is_not_round_the_axis(change, message):
    grid = np.array([(x, y) for x in range(-36, 37, 12) for y in range(-36, 37, 12) if np.hypot(x, y) < 46], float)
    points = grid.repeat(10, axis=0)
    measured = points + np.random.default_rng(0).normal(0, 1, points.shape)
    scan = pd.DataFrame(np.hstack([points, measured]), columns=["x", "y", "f0", "f1"])
    assert cdms.train(scan, model="ols", features=["f0", "f1"]).fiducial(30)["kept"].max() > 0.9
    changed = change(scan)
    with pytest.raises(CdmsError, match=message):
        cdms.train(changed, model="ols", features=["f0", "f1"], target=None if "x" in changed else ["y"]).fiducial(30)


def test_a_model_of_plain_amplitudes_flags_pulses_of_another_size(table, tmp_path):
    run = cdms.load(cdms.train(table, model="ridge", features="amplitudes", refit=True).save(tmp_path / "run"))
    changed = table.index % 10 == 0
    table.loc[changed, table.filter(regex=r"amp\d").columns] *= 0.5
    assert (run.predict(table)["flags"] != "").tolist() == changed.tolist()


def test_it_declines_where_the_scan_cannot_tell(table):
    with pytest.raises(CdmsError, match="cannot tell"):
        cdms.train(table, model="ols").fiducial(45)
    one_coordinate = cdms.train(samples.simulated(**samples.FACE_SCAN), model="ols", features="reduced", target="y")
    with pytest.raises(CdmsError, match="gives only y"):
        one_coordinate.fiducial(35)


@pytest.mark.parametrize("model", ["ridge", "blend"])
def test_a_run_is_a_pure_function_under_jit_vmap_and_grad(table, model):
    run = cdms.train(table, model=model, features="timing")
    x = run.features(table)[::100]
    estimate = jax.jit(jax.vmap(run.function))(x)
    expected = run.predict(table)[["y_pred", "y_sigma"]][::100]
    np.testing.assert_allclose(np.hstack([estimate.position, estimate.spread]), expected, atol=0.01)
    with jax.enable_x64(True):
        position = jax.jit(lambda one: run.function(one).position[0])
        step = 1e-8 * np.random.default_rng(0).normal(size=x.shape[1])  # far above the float32 rounding in a blend
        change = (position(x[0] + step) - position(x[0] - step)) / 2
        assert float(jax.grad(position)(x[0]) @ step) == pytest.approx(float(change), rel=1e-3)


def test_the_page_repeats_the_warnings_about_its_input(face_run, tmp_path, capsys, monkeypatch):
    cdms.simulate(tmp_path / "night.h5", **samples.FACE_RUN | {"events": 20})
    with h5py.File(tmp_path / "night.h5") as file:
        np.save(tmp_path / "cut.npy", file["traces"][:])
    os.truncate(tmp_path / "cut.npy", (tmp_path / "cut.npy").stat().st_size - 1)
    monkeypatch.setattr(logging.root, "handlers", [])  # as in a script that has not set up logging
    page = face_run.physics(tmp_path / "cut.npy").save(tmp_path / "physics") / "report.html"
    for text in (page.read_text(), capsys.readouterr().err):
        assert text.count("only 19 of its 20 events are whole") == 1


def test_the_efficiency_follows_a_noisier_day(face_run):
    table = samples.simulated(samples.FACE_SCAN, **samples.FACE_RUN | {"lines_kev": [0.5], "noise_counts": 24})
    physics = face_run.physics(table)
    lowest = physics.efficiency.iloc[0]
    assert lowest["energy_kev"] == pytest.approx(0.5, rel=0.05)
    for name, share in truly_passing(table, physics.table["fiducial"], 35).items():
        assert lowest[f"{name}_low"] <= share <= lowest[f"{name}_high"]


def test_a_change_of_gain_is_recorded_in_the_rows_and_on_the_page(face_run, tmp_path):
    physics = face_run.physics(with_gains(samples.simulated(samples.FACE_SCAN, **samples.FACE_RUN), {"CS1": 0.7}))
    assert physics.table["PCS1gain"].to_numpy() == pytest.approx(0.7, abs=0.06)  # the run has offsets of its own
    assert "CS1 in 800 events" in (physics.save(tmp_path / "physics") / "report.html").read_text()
