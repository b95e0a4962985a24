"""The Am-241 scan of arXiv:2404.10971.

Recorded and published under the MIT licence by the University of Minnesota SuperCDMS group and FAIR4HEP.
"""

import logging
import os
from pathlib import Path

import platformdirs

from cdms_jax.errors import CdmsError, require
from cdms_jax.io.paths import as_path, checksum

POSITIONS_MM = (0.0, -3.969, -9.988, -12.502, -17.992, -19.7, -21.034, -24.077, -29.5, -36.116, -39.4, -41.01, -41.9)
HELD_OUT_MM = (-12.502, -29.5, -41.9)
URL = (
    "https://raw.githubusercontent.com/aidan-dc/FAIR-UMN-CDMS-Studies/"
    "8dbd82e30474e1abb7b9983a0fd1b47ab33df0b0/data/extended_dataset/"
)
SHA256 = {
    "training_extended.csv": "c1f420232b789582d6e0c16cfc5ca0b37cbc5b74a71555f522d7818eac1ccb7b",
    "validation_extended.csv": "776648509367fa784383b2332afd5f6ad0c7806023d1f04702646b06cbe22e9e",
    "hos_extended.csv": "03d8eb6c3e62cbadc0bde5c53d68abb7145e9ee953aae84a32be45ced606e24a",
}


def published_files() -> list[Path]:
    if not (folder := os.environ.get("CDMS_DATA_DIR")):
        return [_downloaded(name) for name in SHA256]
    paths = [as_path(folder) / name for name in SHA256]
    for path in paths:
        require(path.is_file(), f"CDMS_DATA_DIR={folder} lacks {path.name}. {_where_to_get()}")
        require(
            checksum(path) == SHA256[path.name], f"{path}: is damaged, or not the published file: its SHA-256 differs."
        )
    return paths


def _downloaded(name: str) -> Path:
    import pooch

    pooch.get_logger().setLevel(logging.WARNING)
    cache = platformdirs.user_cache_path("cdms_jax") / "scan"
    try:
        return Path(pooch.retrieve(URL + name, f"sha256:{SHA256[name]}", fname=name, path=cache))
    except ValueError as error:
        raise CdmsError(f"The download of {name} is damaged: its SHA-256 differs. {_where_to_get()}") from error
    except OSError as error:
        raise CdmsError(f"The published scan could not be downloaded. {_where_to_get()}") from error


def _where_to_get() -> str:
    return f"Put {', '.join(SHA256)} from {URL} in a folder, and set CDMS_DATA_DIR to it."
