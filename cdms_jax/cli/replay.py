"""`train --settings`: an earlier run's settings as the start of a new one. They can name no code to run."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from cdms_jax.cli.overrides import key_of
from cdms_jax.cli.targets import TARGET
from cdms_jax.errors import blame, require
from cdms_jax.models import takes_trainer
from cdms_jax.settings import OWN

_NOT_A_RUNS = "is no settings.yaml of a run."
_PRESET = re.compile(r"(split|trainer)=\w")  # these set one value, and the rest of their group stays
_MADE_IDLE = {"split=leave_one_out": "split.positions_mm", "trainer=gaussian": "trainer.huber_mm"}


def stored_settings(path: Path, given: Sequence[str]) -> dict[str, Any]:
    """The file's settings, but for those that `given` replaces."""
    replaced = {key_of(override) for override in given if not _PRESET.match(override)}
    replaced |= {_MADE_IDLE[override] for override in given if override in _MADE_IDLE}
    with blame(path, OSError, ValueError, RecursionError, yaml.YAMLError):
        text = path.read_text(encoding="utf-8")
        require(not any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text)), _NOT_A_RUNS)
        values = yaml.safe_load(text)
        require(isinstance(values, dict) and _is_inert(values) and not {"hydra", "defaults"} & set(values), _NOT_A_RUNS)
        model = values.get("model")
        if isinstance(model, dict) and OWN in model:
            model.pop("kind", None)
        elif not takes_trainer(model):
            values.pop("trainer", None)  # version 0.1.0 stored one for every model
        return _kept(values, "", replaced)


def _is_inert(value: Any) -> bool:
    """Whether Hydra would neither instantiate nor interpolate any of it."""
    if isinstance(value, dict):
        return all(isinstance(key, str) and not key.startswith("_") and _is_inert(item) for key, item in value.items())
    if isinstance(value, list):
        return all(map(_is_inert, value))
    return isinstance(value, int | float | None) or (isinstance(value, str) and "${" not in value)


def _kept(values: Mapping[str, Any], prefix: str, given: set[str]) -> dict[str, Any]:
    require(
        OWN not in values or prefix + TARGET in given,
        f"{prefix.rstrip('.')} is your own {values.get(OWN)}. Name it again, with {prefix}{TARGET}=.",
    )
    return {
        name: _kept(value, f"{prefix}{name}.", given) if isinstance(value, dict) else value
        for name, value in values.items()
        if name != OWN and prefix + name not in given
    }
