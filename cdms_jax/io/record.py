"""What a table knows of its own making: extraction settings, calibration, cuts, and whether it is simulated.

In a DataFrame's `attrs` the record is one JSON string, which pandas copies and compares cheaply.
"""

import base64
import json
import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cdms_jax.errors import require

KEY = "cdms_jax"
FORMAT_VERSION = 1

_log = logging.getLogger(__name__)


def of(table: pd.DataFrame) -> dict[str, Any]:
    return parsed(table.attrs.get(KEY))


def as_attrs(contents: dict[str, Any]) -> dict[Any, str]:
    return {KEY: json.dumps({**contents, "format_version": FORMAT_VERSION})} if contents else {}


def sidecar(path: Path) -> Path:
    return path.with_name(f"{path.name}.cdms.json")


def merged(records: dict[Path, dict[str, Any]]) -> dict[str, Any]:
    """The record of joined tables. Times must have been measured alike; amplitudes need not."""
    (first_path, first), *others = records.items()
    result = dict(first)
    for path, other in others:
        require(measured_alike(first, other), f"{path}: was extracted with another low-pass filter than {first_path}.")
        result = {key: other[key] for key in other.keys() & {"extraction"}} | result
        for part in ("calibration", "selection"):
            if result.get(part) != other.get(part) and result.pop(part, None):
                _log.warning("%s: its %s differs from that of %s, so neither is kept.", path, part, first_path)
        if first.get("calibration") != other.get("calibration"):
            result["mixed_calibration"] = True
        if other.get("simulated"):
            result["simulated"] = True
    return result


def measured_alike(one: dict[str, Any], other: dict[str, Any]) -> bool:
    """False if two records show that the same pulse would get different times."""
    if "extraction" not in one or "extraction" not in other:
        return True
    return all(
        one["extraction"]["pulses"][name] == other["extraction"]["pulses"][name]
        for name in ("lowpass_hz", "lowpass_order")
    )


def packed(values: np.ndarray) -> dict[str, Any]:
    """An array in JSON's types, exactly."""
    return {"shape": values.shape, "float64": base64.b64encode(values.astype("<f8").tobytes()).decode()}


def unpacked(entry: dict[str, Any]) -> np.ndarray:
    return np.frombuffer(base64.b64decode(entry["float64"]), "<f8").reshape(entry["shape"])


def parsed(text: str | bytes | None) -> dict[str, Any]:
    if not text:
        return {}
    contents = json.loads(text)
    version = contents.pop("format_version", None) if isinstance(contents, dict) else None
    require(version == FORMAT_VERSION, f"its record has format version {version}, which this release cannot read.")
    return contents
