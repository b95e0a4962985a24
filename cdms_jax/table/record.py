"""What a table knows of its own making.

The whole record is one JSON text in `attrs`, which pandas drops in `merge`, `join`, `concat` and `to_csv`. So every
row also has a stamp, in a column: the setup, and digests in place of the calibration and the selection.
"""

import functools
import hashlib
import json
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cdms_jax.errors import CdmsError, require
from cdms_jax.features import STAMP
from cdms_jax.io.record import KEY
from cdms_jax.pulses.settings import AS_IN_VERSION_1
from cdms_jax.settings import plain
from cdms_jax.table.setup import Setup

FORMAT_VERSION = 2
MIXED = "mixed"  # in place of a digest, where rows were measured with different templates
_MOST_PARTS = 16
_MOST_STAMPS = 1000

Part = Mapping[str, Any]

# The calibrations and selections last seen, by digest, for the tables that pandas makes without them.
_parts: OrderedDict[str, Part] = OrderedDict()


@dataclass(frozen=True, eq=False)
class Record:
    setup: Setup | None = None
    calibration: Part | None = None  # as `Calibration.to_record` gives it
    selection: Part | None = None
    simulated: bool = False
    lost_calibration: str | None = None  # the digest of templates that are not at hand, or MIXED
    left_out: tuple[str, ...] = ()  # the channels that a model was trained without

    @functools.cached_property
    def templates(self) -> str | None:
        """Names the calibration that the amplitudes came from."""
        return _digest(self.calibration) or self.lost_calibration

    @classmethod
    def of(cls, table: pd.DataFrame) -> Record:
        """The record of a table, whatever pandas has done to it."""
        attached = cls.from_text(table.attrs.get(KEY))
        stamps = _stamps_in(table)
        if not stamps:
            return attached
        attached.remember()
        return joined([_from_stamp(stamp) for stamp in stamps])

    @classmethod
    def from_text(cls, text: str | bytes | None) -> Record:
        return _from_text(text) if text else cls()

    @classmethod
    def from_stored(cls, contents: Mapping[str, Any], version: object) -> Record:
        require(
            version in range(1, FORMAT_VERSION + 1),
            f"its record has format version {version}, which this release cannot read.",
        )
        if version == 1:
            contents = _from_version_1(contents)
        return cls(
            setup=Setup.from_stored(contents["extraction"]) if "extraction" in contents else None,
            calibration=contents.get("calibration"),
            selection=contents.get("selection"),
            simulated=bool(contents.get("simulated")),
            lost_calibration=contents.get("lost_calibration"),
            left_out=tuple(contents.get("left_out", ())),
        )

    def to_stored(self) -> dict[str, Any]:
        contents = {
            "extraction": plain(self.setup),
            "calibration": self.calibration,
            "selection": self.selection,
            "simulated": self.simulated,
            "lost_calibration": self.lost_calibration,
            "left_out": self.left_out,
        }
        return {name: value for name, value in contents.items() if value}

    @functools.cached_property
    def text(self) -> str | None:
        contents = self.to_stored()
        return json.dumps(contents | {"format_version": FORMAT_VERSION}) if contents else None

    @functools.cached_property
    def stamp(self) -> str:
        contents = {
            "format_version": FORMAT_VERSION,
            "extraction": self.setup and self.setup.briefly(),
            "templates": self.templates,
            "selection": self._selection_digest,
            "simulated": self.simulated,
        }
        return json.dumps({name: value for name, value in contents.items() if value}, separators=(",", ":"))

    @functools.cached_property
    def _selection_digest(self) -> str | None:
        return _digest(self.selection)

    def attach(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table with this record and its stamp, in place of any other. The original is not changed."""
        table = table.drop(columns=[name for name in stamp_columns(table) if name != STAMP])
        table.attrs = {KEY: self.text} if self.text else {}
        if self.setup or self.simulated:
            self.remember()
            table[STAMP] = pd.Categorical.from_codes(np.zeros(len(table), np.int8), [self.stamp], ordered=True)
        return table

    def remember(self) -> None:
        for digest, part in ((self.templates, self.calibration), (self._selection_digest, self.selection)):
            if digest and part:
                _parts[digest] = part
                _parts.move_to_end(digest)
        while len(_parts) > _MOST_PARTS:
            _parts.popitem(last=False)


def joined(records: Sequence[Record]) -> Record:
    """The record of rows from several tables. Times must have been measured alike; amplitudes need not."""
    first = records[0]
    if len(records) == 1:
        return first
    same_templates = len({record.templates for record in records}) == 1
    same_selection = all(record.selection == first.selection for record in records)
    return Record(
        setup=_common_setup([record.setup for record in records if record.setup]),
        calibration=first.calibration if same_templates else None,
        selection=first.selection if same_selection else None,
        simulated=any(record.simulated for record in records),
        lost_calibration=first.lost_calibration if same_templates else MIXED,
    )


def stamp_columns(table: pd.DataFrame) -> list[str]:
    """`merge` and `join` add a suffix to a name that both sides have."""
    return [name for name in table.columns if str(name).strip().lower().startswith(STAMP)]


def _stamps_in(table: pd.DataFrame) -> list[str]:
    found = {str(stamp).strip() for name in stamp_columns(table) for stamp in table[name].dropna().unique()} - {""}
    require(len(found) <= _MOST_STAMPS, f"its column {STAMP} has over {_MOST_STAMPS} different values.")
    return sorted(found)


def _from_stamp(stamp: str) -> Record:
    with _as_damage(f"its column {STAMP}"):
        contents = json.loads(stamp)
        calibration = _parts.get(contents.get("templates"))
        contents["calibration"] = calibration
        contents["lost_calibration"] = None if calibration else contents.get("templates")
        contents["selection"] = _parts.get(contents.get("selection"))
        return Record.from_stored(contents, contents.get("format_version"))


@functools.lru_cache(maxsize=4)
def _from_text(text: str | bytes) -> Record:
    with _as_damage("its record"):
        contents = json.loads(text)
        return Record.from_stored(contents, contents.get("format_version"))


@contextmanager
def _as_damage(what: str) -> Iterator[None]:
    try:
        yield
    except CdmsError:
        raise
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise CdmsError(f"{what} is damaged.") from error


def _common_setup(setups: list[Setup]) -> Setup | None:
    if not setups:
        return None
    first = setups[0]
    require(
        all(first.gives_the_times_of(setup) for setup in setups),
        "joins rows that were extracted with different low-pass filters, so their times cannot be compared.",
    )
    return first if all(first.is_wired_like(setup) for setup in setups) else replace(first, file_channels=None)


def _digest(part: Part | None) -> str | None:
    return hashlib.sha256(json.dumps(part, sort_keys=True).encode()).hexdigest()[:12] if part else None


def _from_version_1(contents: Mapping[str, Any]) -> dict[str, Any]:
    if "extraction" in contents and not contents["extraction"].get("file_names"):
        contents = {**contents, "extraction": {**contents["extraction"], "ports": None}}
    if "extraction" in contents:
        pulses = AS_IN_VERSION_1 | contents["extraction"].get("pulses", {})
        contents = {**contents, "extraction": {**contents["extraction"], "pulses": pulses}}
    return {**contents, "lost_calibration": MIXED if contents.get("mixed_calibration") else None}
