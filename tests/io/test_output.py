from concurrent.futures import ThreadPoolExecutor

import pytest

from cdms_jax import CdmsError
from cdms_jax.io.output import new_folder, staged


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(28, "full")], ids=["interrupt", "full_disk"])
def test_a_failed_write_leaves_the_earlier_result_and_nothing_else(tmp_path, fault):
    (tmp_path / "a").write_text("earlier")

    def write():
        with staged(tmp_path / "a", overwrite=True) as draft:
            draft.write_text("half")
            raise fault

    with pytest.raises((KeyboardInterrupt, CdmsError)):
        write()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "earlier"}


def test_a_folder_of_other_things_is_never_replaced(tmp_path):
    (tmp_path / "thesis.tex").write_text("years")
    with pytest.raises(CdmsError, match="no earlier result"), staged(tmp_path, overwrite=True, marker="metrics.json"):
        pass
    assert (tmp_path / "thesis.tex").exists()


def test_replacing_a_result_keeps_what_the_user_put_beside_it(tmp_path):
    for text in ("old", "new"):
        with staged(tmp_path / "run", overwrite=True, marker="metrics.json") as draft:
            (draft / "metrics.json").write_text(text)
        (tmp_path / "run" / f"notes_{text}.txt").write_text(text)
    assert {path.name: path.read_text() for path in (tmp_path / "run").iterdir()} == {
        "metrics.json": "new",
        "notes_old.txt": "old",
        "notes_new.txt": "new",
    }


def test_the_slower_of_two_writers_does_not_overwrite_the_faster(tmp_path):
    def write():
        with staged(tmp_path / "a") as draft:
            draft.write_text("slow")
            (tmp_path / "a").write_text("fast")

    with pytest.raises(CdmsError, match="already exists"):
        write()
    assert (tmp_path / "a").read_text() == "fast"


def test_runs_started_together_get_different_folders(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: new_folder(tmp_path, "ols"), range(16)))) == 16
