import json

import numpy as np
import pandas as pd
import pytest

import cdms_jax as cdms
from cdms_jax import CdmsError
from cdms_jax.extraction import job
from cdms_jax.extraction.source import ExtractSettings, open_source
from cdms_jax.table.record import Record
from cdms_jax.workflows.extract import extract_settings
from tests import samples

HV = dict(
    zip(["FS1", "CS1", "DS1", "BS1", "ES1", "AS1", "FS2", "CS2", "BS2", "ES2", "DS2", "AS2"], range(12), strict=True)
)
IN_ORDER = dict(zip([f"{name}S{side}" for side in "12" for name in "ABCDEF"], range(12), strict=True))


def marked(numbers):
    """One event, in which channel n stands at 1000 + n."""
    return (1000 + np.array(numbers))[None, :, None] + np.zeros((1, 1, 2048), int)


@pytest.fixture
def revd(tmp_path):
    def write(*lacking, detector_type=710):
        numbers = [number for number in range(12) if number not in lacking]
        path = tmp_path / f"{detector_type}_{lacking}.mid"
        path.write_bytes(samples.revd_file(marked(numbers), numbers=numbers, detector_type=detector_type))
        return path

    return write


@pytest.fixture
def named(tmp_path):
    def write(names, numbers):
        np.savez(path := tmp_path / f"{''.join(names)}.npz", traces=marked(numbers), channels=list(names))
        return path

    return write


def planned(paths, detector=None, like=None):
    return job.plan(paths, extract_settings(detector, None, None, None, amplitudes=False), like)


def found(paths, detector=None, like=None):
    """For each file, the number of the channel under each name."""
    result = []
    for item in planned(paths, detector, like).inputs:
        with open_source(item, ExtractSettings()) as source:
            levels = source.load(next(source.traces.loaders(1))).traces[0, :, 0]
        result.append({name: int(level) - 1000 for name, level in zip(source.channels, levels, strict=True) if level})
    return result


def without(wiring, number):
    return {name: one for name, one in wiring.items() if one != number}


@pytest.mark.parametrize(("detector", "wiring"), [(None, HV), ("hv12", HV), ("hv12_minnesota", IN_ORDER)])
def test_revd_channels_keep_their_names_whichever_are_missing(revd, detector, wiring):
    assert found([revd()], detector) == [wiring]
    assert found([revd(0), revd(5)], detector) == [without(wiring, 0), without(wiring, 5)]
    assert found([revd(7)], like=planned([revd(0), revd(5)], detector).record) == [without(wiring, 7)]


def test_other_revd_detectors(revd):
    assert found([revd(detector_type=700)]) == [IN_ORDER]
    assert found([revd(*range(6, 12), 4, detector_type=1710)]) == [{"A": 0, "B": 1, "C": 2, "D": 3, "F": 5}]
    assert found([revd(*range(3, 12), 1, detector_type=9)]) == [{"A": 0, "C": 2}]
    assert found([revd(0)], {"channels": ["P", "Q"], "inputs": [5, 1]}) == [{"P": 5, "Q": 1}]


def test_a_model_of_the_first_release_keeps_its_revd_map(revd):
    detector = {"channels": list(IN_ORDER), "inputs": list(range(12))}
    stored = {"extraction": {"detector": detector, "file_channels": 12, "file_names": []}, "format_version": 1}
    assert found([revd()], like=Record.from_text(json.dumps(stored))) == [IN_ORDER]


def test_a_model_from_another_format_finds_revd_channels_by_name(revd, named, tmp_path):
    np.save(tmp_path / "a.npy", marked(range(12)))
    for earlier in (tmp_path / "a.npy", named(IN_ORDER, range(12))):
        assert found([revd()], like=planned([earlier]).record) == [HV]


def test_files_that_state_their_channels_in_different_orders_are_renamed_alike(named):
    first = named("VWXYZ", range(5))
    second = named("ZYXWV", [4, 3, 2, 1, 0])
    wiring = dict(zip("ABCDF", range(5), strict=True))
    assert found([first, second], "paper") == [wiring, wiring]
    assert found([second], like=planned([first], "paper").record) == [wiring]
    with pytest.raises(CdmsError, match="one column would mix them"):
        planned([first, named("UWXYZ", range(5))], "paper")
    with pytest.raises(CdmsError, match="Extract them apart"):
        planned([first, named("ABCDF", range(5))])


def test_maps_need_a_stated_wiring_of_the_hv_layout(tmp_path, revd):
    (tmp_path / "c.mid").write_bytes(samples.revc_file(marked(range(8))))
    columns = [f"P{name}{side}{quantity}" for name in "CDE" for side in ("", "S1") for quantity in ("amp", "r20")]
    table = pd.DataFrame(1.0, index=[0], columns=columns)
    for stated in (planned([revd()]), planned([tmp_path / "c.mid"], {"channels": list("ABCDEFGH")})):
        assert cdms.projective_maps(stated.record.attach(table)).abs().max(axis=None) < 1e-12
    with pytest.raises(CdmsError, match="did not state"):
        cdms.projective_maps(planned([tmp_path / "c.mid"]).record.attach(table))
    with pytest.raises(CdmsError, match="iZIP"):
        cdms.projective_maps(planned([revd(detector_type=700)]).record.attach(table))


def test_unnamed_channels_are_not_guessed_beside_a_file_that_states_another_order(named, tmp_path):
    np.save(unnamed := tmp_path / "unnamed.npy", marked(range(5)))
    backward = named("FDCBA", range(5))
    with pytest.raises(CdmsError, match=r"unnamed\.npy: does not name its channels.* F, D, C, B, A"):
        planned([backward, unnamed])
    assert found([backward, unnamed], {"channels": list("FDCBA")}) == [dict(zip("FDCBA", range(5), strict=True))] * 2
    assert found([named("ABCDF", range(5)), unnamed]) == [dict(zip("ABCDF", range(5), strict=True))] * 2
