"""A run folder's model: arrays in an Orbax checkpoint, and the rest in JSON. Opening it runs no code from it."""

import hashlib
import json
import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np

from cdms_jax.errors import CdmsError, blame, require
from cdms_jax.features import canonical, is_processed_quantity
from cdms_jax.inference.clocks import ClockPolicy
from cdms_jax.inference.likeness import Likeness, Novelty, Scale
from cdms_jax.inference.predictor import Predictor
from cdms_jax.inference.region import Region
from cdms_jax.inference.surface import Surface
from cdms_jax.io.paths import checksum
from cdms_jax.models import build_model, model_settings
from cdms_jax.table.record import Record

FORMAT_VERSION = 2
_DESCRIPTION, _ARRAYS = Path("model", "model.json"), Path("model", "arrays")
_LIKENESS: dict[str, Any] = {
    "novelty": Novelty,
    "surface": Surface,
    "surface_scale": Scale,
    "region": Region,
    "misfit_scale": Scale,
}


def save(folder: Path, predictor: Predictor, history: dict[str, np.ndarray]) -> None:
    arrays = {"params": predictor.params, "sigma_scale": predictor.sigma_scale, **_likeness_arrays(predictor.likeness)}
    arrays |= {"history": history} if history else {}
    description = {
        "format_version": FORMAT_VERSION,
        "model": model_settings(predictor.model),
        "features": predictor.names,
        "reference_channel": predictor.reference,
        "targets": predictor.targets,
        "record": predictor.record.to_stored(),
        "slips": predictor.slips.to_stored(),
    }
    with _checkpointer() as (checkpointer, scratch):
        try:
            # The room is tried first, as Orbax's other writes print tracebacks when one of them fails.
            scratch.write_bytes(bytes(2**16 + sum(leaf.nbytes for leaf in jax.tree.leaves(arrays))))
            scratch.unlink()
            checkpointer.save(scratch, arrays)
        except (OSError, ValueError) as error:  # the second is TensorStore's form of a full disk
            raise OSError(f"no room in {scratch.parents[1]}") from error
        shutil.copytree(scratch, folder / _ARRAYS)
    description["sha256"] = _digest(description, folder)
    (folder / _DESCRIPTION).write_text(json.dumps(description, indent=1), encoding="utf-8")


def load(folder: Path) -> tuple[Predictor, dict[str, np.ndarray]]:
    description = read_description(folder)
    require(
        description.pop("sha256", None) == _digest(description, folder),
        f"{folder}: its model is damaged or incomplete. Copy the run folder again, or train again.",
    )
    with blame(folder, OSError, ValueError), _checkpointer() as (checkpointer, scratch):
        arrays = checkpointer.restore(shutil.copytree(folder / _ARRAYS, scratch))
    with blame(folder, KeyError, TypeError):
        names, reference = _features_in(description)
        predictor = Predictor(
            build_model(description["model"]),
            names,
            reference,
            tuple(description["targets"]),
            arrays["params"],
            arrays["sigma_scale"],
            _likeness_from(arrays),
            _record_in(description),
            ClockPolicy.from_stored(description.get("slips")),
        )
    return predictor, arrays.get("history", {})


def _features_in(description: dict[str, Any]) -> tuple[tuple[str, ...], str | None]:
    """With the reference channel. Version 1 took CDMSBats' PAWKr20 for a time of the channel AWK."""
    names = tuple(description["features"])
    reference = description["reference_channel"]
    if description["format_version"] == 1 and reference and all(map(is_processed_quantity, names)):
        return tuple(map(canonical, names)), reference.removesuffix("WK")
    return names, reference


def _likeness_arrays(likeness: Likeness) -> dict[str, Any]:
    parts = {name: part for name, part in likeness._asdict().items() if part is not None}
    return {name: part._asdict() if name in _LIKENESS else np.asarray(part) for name, part in parts.items()}


def _likeness_from(arrays: dict[str, Any]) -> Likeness:
    parts = {name: kind(**arrays[name]) for name, kind in _LIKENESS.items() if name in arrays}
    return Likeness(**parts, weakest_kev=arrays.get("weakest_kev"), sizes=arrays.get("sizes"))


def read_record(folder: Path) -> Record:
    """The record of the table that a run was trained on."""
    with blame(folder, KeyError, TypeError):
        return _record_in(read_description(folder))


def _record_in(description: dict[str, Any]) -> Record:
    return Record.from_stored(description["record"], description["format_version"])


def read_description(folder: Path) -> dict[str, Any]:
    require(folder.is_dir(), f"{folder}: no such folder.")
    require(
        (folder / _DESCRIPTION).is_file(),
        f"{folder}: is no run folder, as it lacks {_DESCRIPTION}. For a sweep, name one of its runs.",
    )
    try:
        description = json.loads((folder / _DESCRIPTION).read_bytes())
        version = description["format_version"]
    except (ValueError, KeyError, TypeError) as error:
        raise CdmsError(f"{folder}: its {_DESCRIPTION} is damaged.") from error
    require(
        version in range(1, FORMAT_VERSION + 1),
        f"{folder}: has format version {version}, and this release reads up to {FORMAT_VERSION}. Upgrade cdms_jax.",
    )
    return description


@contextmanager
def _checkpointer() -> Iterator[tuple[Any, Path]]:
    """With a plain path to work on: Orbax reads brackets in a user's path as a pattern."""
    import absl.logging

    logger = absl.logging.get_absl_logger()
    level, stand_in = logger.level, logging.NullHandler()
    logging.root.addHandler(stand_in)  # or absl would set up logging for the whole program
    logger.setLevel(logging.CRITICAL)
    try:
        import orbax.checkpoint

        with tempfile.TemporaryDirectory() as scratch, orbax.checkpoint.PyTreeCheckpointer() as checkpointer:
            yield checkpointer, Path(scratch, "arrays").resolve()
    finally:
        logger.setLevel(level)
        logging.root.removeHandler(stand_in)


def _digest(description: dict[str, Any], folder: Path) -> str:
    """Of the description and the checkpoint's files, but for Orbax's own note and any that a file browser adds."""
    files = [path for path in (folder / _ARRAYS).rglob("[!.]*") if path.is_file() and path.suffix != ".txt"]
    sums = {path.relative_to(folder).as_posix(): checksum(path) for path in files}
    return hashlib.sha256(json.dumps([description, sums], sort_keys=True).encode()).hexdigest()
