import json
import re
from pathlib import Path

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import uproot

import cdms_jax as cdms
from cdms_jax import CdmsError
from cdms_jax.features import CROSSINGS
from cdms_jax.flags import Flag
from cdms_jax.table.record import Record


def processed(table):
    """The columns as CDMSBats has them: times from the trace's start, and much else beside."""
    branches = {f"P{name}WK{level}": table[f"P{name}{level}"] + 4e-4 for name in "ABCDF" for level in CROSSINGS}
    branches |= {f"P{name}OFamps": table[f"P{name}amp"] for name in "ABCDF"}
    branches |= {name.replace("PA", "PT"): values for name, values in branches.items() if name.startswith("PA")}
    return pd.DataFrame(branches).assign(PTOFdelay=0.0)


def write_rq(path, trees):
    with uproot.recreate(path) as file:
        for name, columns in trees.items():
            arrays = {key: np.asarray(values, float) for key, values in dict(columns).items()}
            file.mktree(f"rqDir/{name}", dict.fromkeys(arrays, float)).extend(arrays)


def test_processed_quantities_are_read_with_their_event_tree(table, tmp_path):
    rows = table[:4]
    events = {"SeriesNumber": [71808081558] * 4, "EventNumber": range(4), "EventCategory": [0, 1, 6, 0]}
    write_rq(
        tmp_path / "rq.root",
        {"zip1": processed(rows) * 0, "zip2": processed(rows).assign(PAgain=7), "eventTree": events},
    )
    with pytest.raises(CdmsError, match=r"rqDir/zip1, rqDir/zip2\. Choose one with table\.tree"):
        cdms.read_table(tmp_path / "rq.root")
    found = cdms.read_table(tmp_path / "rq.root", tree="zip2")
    assert found.iloc[:, :3].to_dict("list") == {
        "series": [71808081558] * 4,
        "event_number": [0, 1, 2, 3],
        "trigger_type": [1, 3, 6, 1],
    }
    assert found.shape == (4, 3 + 85)
    np.testing.assert_allclose(found["PCf40"] - found["PAr20"], rows["PCf40"])


@pytest.mark.parametrize("failed", ["A", "C"])
def test_a_failed_walk_is_a_missing_value_in_a_frame_under_any_names_and_origin(table, ridge_run, failed):
    run = cdms.load(ridge_run)
    expected = run.predict(table)["y_pred"].mask(table.index == 5)
    absolute = processed(table)
    absolute.loc[5, absolute.columns.str.startswith(f"P{failed}WK")] = 0.0
    relative = absolute.filter(like="WK").sub(absolute["PAWKr20"], axis=0)
    for given in (absolute, relative):
        predicted = run.predict(given)
        np.testing.assert_allclose(predicted["y_pred"], expected, atol=1e-3)
        assert predicted["flags"][5] == "missing_value"


def test_nested_and_vector_branches_are_columns(tmp_path):
    with uproot.recreate(tmp_path / "a.root") as file:
        file["t"] = {
            "PA": ak.Array([{"r20": 1.0}, {"r20": 2.0}]),
            "truth": ak.Array([{"y": [3.0], "hits": [1, 2]}, {"y": [], "hits": []}]),
        }
    expected = pd.DataFrame({"PAr20": [1.0, 2.0], "y": [3.0, np.nan]})
    pd.testing.assert_frame_equal(cdms.read_table(tmp_path / "a.root"), expected)


def test_a_friend_tree_has_every_row_the_record_and_the_flags_bits(table, tmp_path):
    table.loc[:2, "flags"] = ["flat:A+B|pile_up:C|flat:D", "test_signal", "by eye"]
    table["my note"] = ["é"] + [None] * (len(table) - 1)
    table["count"] = pd.array([1] + [None] * (len(table) - 1), "Int64")
    cdms.write_table([table[:1], table[1:]], tmp_path / "a.root")
    with uproot.open(tmp_path / "a.root") as file:
        assert (file.classname_of("events"), file["events"].num_entries) == ("TTree", len(table))
        bits = json.loads(file["flag_bits"])
        masks = file["events/flag_mask"].array(library="np")
    assert masks[:3].tolist() == [bits["flat"] | bits["pile_up"], bits["test_signal"], bits["other"]]
    np.testing.assert_array_equal(masks == 0, table["flags"] == "")
    back = cdms.read_table(tmp_path / "a.root")
    pd.testing.assert_frame_equal(back.drop(columns=["my_note", "count"]), table.drop(columns=["my note", "count"]))
    assert back.loc[:1, ["my_note", "count"]].fillna(-1).to_numpy().tolist() == [["é", 1], ["", -1]]
    assert Record.of(back).text == Record.of(table).text


def test_the_docs_give_every_flags_bit():
    page = (Path(__file__).parents[2] / "docs/formats.md").read_text(encoding="utf-8")
    documented = {name: 1 << int(bit) for bit, name in re.findall(r"\| (\d+) \| `(\w+)` ", page)}
    assert documented == {flag.name.lower(): flag.value for flag in Flag}
