"""Where a table's record is stored: as one JSON text, in `attrs`, in a file's metadata or in a file beside it."""

import base64
from pathlib import Path
from typing import Any

import numpy as np

KEY = "cdms_jax"


def sidecars(path: Path) -> list[Path]:
    """Where a CSV's record may lie: beside it, and for a link also beside the file itself."""
    tables = [path, path.resolve()] if path.is_symlink() else [path]
    return [table.with_name(f"{table.name}.cdms.json") for table in tables]


def packed(values: np.ndarray) -> dict[str, Any]:
    """An array in JSON's types, exactly."""
    return {"shape": values.shape, "float64": base64.b64encode(values.astype("<f8").tobytes()).decode()}


def unpacked(entry: dict[str, Any]) -> np.ndarray:
    return np.frombuffer(base64.b64decode(entry["float64"]), "<f8").reshape(entry["shape"])
