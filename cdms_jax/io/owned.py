"""Which files in a result's folder are ours. Nothing else there is ever replaced or removed."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

MANIFEST = "cdms-files.json"
RUN_MARKER = "metrics.json"

# Version 0.1.0 listed nothing. These are the names that it could write, under each kind of folder's marker.
_ARRAYS = r"_CHECKPOINT_METADATA|_METADATA|commit_success\.txt|(ocdbt\.process_0/)?(manifest\.ocdbt|d/[0-9a-f]{32})"
_RUN_FIGURES = "predicted_against_true|residual_map|coefficients|learning_curves"
_STUDY_FIGURES = (
    "events_by_position|standardising|correlations_(reduced|timing|full)|linear_grid|strengths|linear_against_truth|"
    "coefficients|importance|sinh|networks|learning_curves|held_out_histograms|leave_one_out"
)
_RUN = (
    r"(metrics|provenance|model/model)\.json|settings\.yaml|predictions\.csv|report\.html|"
    rf"model/arrays/({_ARRAYS})|figures/({_RUN_FIGURES})\.pdf"
)
_UNLISTED = {
    RUN_MARKER: _RUN,
    "results.csv": rf"results\.csv|report\.html|figures/({_STUDY_FIGURES})\.pdf",
    "fiducial.csv": r"fiducial\.csv|report\.html|figures/fiducial\.pdf",
    "simulated_scan.h5": (
        rf"simulated_(scan|new_runs)\.h5|features\.parquet|predictions\.csv|report\.html|run/({_RUN})|"
        rf"figures/(event_\d+|cuts|gain|maps|{_RUN_FIGURES})\.pdf"
    ),
}
_PAGE_STYLE = b"body { font: 16px/1.5 system-ui, sans-serif; color: #1b1b1b; background: #fff; max-width: 64rem;"
_GLANCE_BYTES = 4096


def write_manifest(folder: Path, marker: str, files: Iterable[str] | None = None) -> None:
    """By default of all the files there."""
    contents = {"marker": marker, "files": sorted(_files_in(folder) if files is None else files)}
    (folder / MANIFEST).write_text(json.dumps(contents, indent=1), encoding="utf-8")


def our_files(folder: Path, marker: str) -> set[str]:
    """Relative paths. There are none unless the folder is a result of the kind that has this marker."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        contents = json.loads((folder / MANIFEST).read_bytes())
        return {MANIFEST, *contents["files"]} & set(_files_in(folder)) if contents["marker"] == marker else set()
    if marker not in _UNLISTED or not (folder / marker).is_file() or not _is_signed(folder, marker):
        return set()
    return {name for name in _files_in(folder) if name == MANIFEST or re.fullmatch(_UNLISTED[marker], name)}


def foreign_entries(folder: Path, ours: set[str], draft: Path) -> Iterator[PurePosixPath]:
    """All that is not ours. A folder is named whole unless we have files in it, or the draft has one like it."""
    used = {parent for name in ours for parent in PurePosixPath(name).parents}
    pending = [PurePosixPath()]
    while pending:
        inner = pending.pop()
        for entry in (folder / inner).iterdir():
            name = inner / entry.name
            if entry.is_dir() and not entry.is_symlink() and (name in used or (draft / name).is_dir()):
                pending.append(name)
            elif str(name) not in ours:
                yield name


def _files_in(folder: Path) -> Iterator[str]:
    """Links are the user's, and are not followed."""
    for entry in folder.iterdir():
        if entry.is_symlink():
            continue
        if entry.is_dir():
            yield from (f"{entry.name}/{name}" for name in _files_in(entry))
        else:
            yield entry.name


def _is_signed(folder: Path, marker: str) -> bool:
    """Other programs write a metrics.json or a results.csv too."""
    with suppress(OSError, ValueError, TypeError):
        if marker == RUN_MARKER:
            description = json.loads((folder / "model" / "model.json").read_bytes())
            return {"format_version", "reference_channel", "sha256"} <= set(description)
        with (folder / "report.html").open("rb") as page:
            return _PAGE_STYLE in page.read(_GLANCE_BYTES)
    return False
