import numpy as np
import pytest

import cdms_jax as cdms
from cdms_jax import CdmsError
from cdms_jax.features import channels_of


@pytest.mark.parametrize(("name", "features"), [("D", "full"), ("A", "reduced")])
def test_a_channel_that_is_left_out_has_no_say(table, name, features, tmp_path):
    own = table.filter(regex=f"^P{name}").columns
    expected = cdms.train(table.drop(columns=own), model="ols", features=features).predictions
    table.loc[:9, own] = np.nan
    table.loc[:9, "flags"] = [f"saturated:{name}"] * 9 + [f"flat:B+{name}|pile_up:{name}"]
    run = cdms.train(table, model="ols", features=features, without_channels=name.lower())
    assert name not in channels_of(run.predictor.names)
    for predicted in (run.predictions, cdms.load(run.save(tmp_path / "run")).predict(table)):
        assert predicted["flags"][:10].tolist() == [""] * 9 + ["flat:B"]
        np.testing.assert_allclose(predicted["y_pred"][:9], expected["y_pred"][:9], atol=0.3)


def test_a_mistyped_channel_is_refused(table):
    with pytest.raises(CdmsError, match=r"no channel E to leave out\. It has A, B, C, D, F"):
        cdms.train(table, model="ols", without_channels=["E"])


def test_a_reference_channel_that_dies_midway_takes_no_other_times_with_it(table, traces):
    run = cdms.train(table, model="ridge", seeds=2, without_channels=["A"])
    expected = run.predict(traces)["y_pred"]
    dying = traces.copy()
    dying[30:, 0] = 8000
    for given in (dying, cdms.extract(dying)):
        np.testing.assert_allclose(run.predict(given)["y_pred"], expected, atol=1e-3, equal_nan=False)


def test_a_dead_channel_that_was_filled_with_zeros_is_still_dead(table, tmp_path):
    own = table.filter(regex=r"^PCamp\d").columns
    table.loc[:9, own] = 0.0
    table.loc[10, own[1:]] = 0.0
    cdms.write_table(table, tmp_path / "filled.csv")
    for tidy in (cdms.select(table), cdms.read_table(tmp_path / "filled.csv")):
        assert tidy[own][:11].isna().sum(axis=1).tolist() == [len(own)] * 10 + [0]
