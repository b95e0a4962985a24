import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cdms_jax import CdmsError
from cdms_jax.io.output import new_folder, remove_result, staged
from cdms_jax.io.owned import MANIFEST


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


def save(folder, *names, text="ours"):
    with staged(folder, overwrite=True, marker="metrics.json") as draft:
        put(draft, "metrics.json", *names, text=text)


def put(folder, *names, text="theirs"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != MANIFEST)
    return {str(path.relative_to(folder)): path.read_text() for path in files}


THEIRS = dict.fromkeys(["notes.txt", "figures/thesis.pdf", "model/notes/a.txt", "model/arrays/d/mine"], "theirs")


def test_replacing_or_removing_a_result_touches_only_what_we_wrote(tmp_path):
    save(tmp_path / "run", "figures/old.pdf", "model/arrays/old")
    put(tmp_path / "run", *THEIRS)
    save(tmp_path / "run", "figures/new.pdf", text="new")
    assert contents(tmp_path / "run") == THEIRS | {"metrics.json": "new", "figures/new.pdf": "new"}
    with pytest.raises(CdmsError, match=r"holds figures/thesis\.pdf, which this command did not write"):
        save(tmp_path / "run", "figures/thesis.pdf")
    remove_result(tmp_path / "run", "metrics.json")
    assert contents(tmp_path) == {f"run/{name}": text for name, text in THEIRS.items()}
    save(tmp_path / "run")
    assert contents(tmp_path / "run") == THEIRS | {"metrics.json": "ours"}


def test_a_private_result_stays_private(tmp_path):
    save(tmp_path / "run")
    (tmp_path / "run").chmod(0o700)
    save(tmp_path / "run")
    assert (tmp_path / "run").stat().st_mode & 0o777 == 0o700


def test_the_same_holds_for_a_run_of_the_first_release(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "data/format_1/lasso", tmp_path / "run")
    put(tmp_path / "run", "figures/coefficients.pdf", "report.html", *THEIRS)
    save(tmp_path / "run")
    assert contents(tmp_path / "run") == THEIRS | {"metrics.json": "ours"}


@pytest.mark.parametrize("marker", ["metrics.json", "results.csv"])
def test_another_programs_results_are_not_ours(tmp_path, marker):
    put(tmp_path, marker, "report.html", "model/model.json", text="{}")
    with pytest.raises(CdmsError, match="no earlier result"), staged(tmp_path, overwrite=True, marker=marker):
        pass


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
