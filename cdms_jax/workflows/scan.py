"""A scan's table as training and the paper's study take it, from files, a DataFrame or the published data."""

import hashlib
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pandas as pd

from cdms_jax.errors import blame, listed, require
from cdms_jax.features import TARGETS
from cdms_jax.io.labels import LabelsInput
from cdms_jax.io.paths import PathLike, as_path, as_paths, checksum
from cdms_jax.io.published import SHA256
from cdms_jax.io.tables.read import TableSettings, tidy_frame
from cdms_jax.table.files import published_scan, read_files
from cdms_jax.table.labelling import labelled

type TableInput = pd.DataFrame | PathLike | Iterable[PathLike] | None


class Origin(NamedTuple):
    """Where a scan's table came from."""

    name: str  # for messages
    checksums: Mapping[str, str]
    reading: TableSettings = TableSettings()

    @property
    def is_published(self) -> bool:
        return set(self.checksums.values()) == set(SHA256.values())


class Scan(NamedTuple):
    table: pd.DataFrame  # tidy
    origin: Origin


def open_scan(table: TableInput, reading: TableSettings | None = None, labels: LabelsInput | None = None) -> Scan:
    if isinstance(table, pd.DataFrame):
        with blame("The table"):
            tidy = labelled(tidy_frame(table), labels)
        return Scan(tidy, Origin("The table", {"DataFrame": _checksum_of(tidy)}))
    if table is None:
        require(labels is None, "Labels were given, but no table.")
        return Scan(published_scan(), Origin("The published scan", SHA256))
    paths = as_paths(table)
    reading = reading or TableSettings()
    with ThreadPoolExecutor(1) as beside:
        digests = beside.map(checksum, paths)
        tidy = read_files(paths, reading, labels)
        checksums = dict(zip(map(str, paths), digests, strict=True))
    if isinstance(labels, pd.DataFrame):
        checksums["labels"] = _checksum_of(tidy[tidy.columns.intersection(TARGETS)])
    elif labels is not None:
        checksums[str(labels)] = checksum(as_path(labels))
    return Scan(tidy, Origin(listed(paths, 3), checksums, reading))


def _checksum_of(table: pd.DataFrame) -> str:
    digest = hashlib.sha256()
    for name, values in table.select_dtypes("float64").items():
        digest.update(str(name).encode() + values.to_numpy().tobytes())
    return digest.hexdigest()
