"""Each command's settings, taken from the dataclasses that hold the defaults, for Hydra and for the help."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cdms_jax.models import DEFAULT, build_model, model_settings
from cdms_jax.settings import CONF, flattened, plain, preset, presets


def settings_help(command: str) -> str:
    groups = groups_of(command)
    lines = [f"  {name}={_text(value)}" for name, value in flattened(defaults_of(command)).items()]
    lines += [f"  {group}={'|'.join(presets(group))}" for group in groups if _offers_presets(command, group)]
    if command == "train":
        for name in presets("model"):
            own = model_settings(build_model(preset("model", name)))
            words = [f"model.{key}={_text(value)}" for key, value in flattened(own).items() if key != "kind"]
            lines.append(" ".join([f"  model={name}", *words, *(["(the default)"] if name == DEFAULT else [])]))
    if "model" in groups:
        lines.append("  model._target_=your_package.YourModel")
    return "\nsettings, with their defaults:\n" + "\n".join(lines) if lines else "\nThis command has no settings."


def _offers_presets(command: str, group: str) -> bool:
    """Models are listed with their settings, and the study has one kind of split."""
    return group != "model" and (command, group) != ("reproduce", "split")


def groups_of(command: str, folders: Iterable[Path] = (CONF,)) -> list[str]:
    """The settings that a file in a config folder can stand for."""
    groups = [name for name, value in defaults_of(command).items() if isinstance(value, dict)]
    return [group for group in groups if presets(group, folders)] + (["experiment"] if command == "train" else [])


def model_defaults(kind: str | None) -> dict[str, Any]:
    """None stands for the default model."""
    return model_settings(build_model({"kind": kind or DEFAULT}))


def defaults_of(command: str) -> dict[str, Any]:
    from cdms_jax.io.tables.read import TableSettings

    table = {"table": plain(TableSettings())}
    if command in ("extract", "inspect", "predict", "physics"):
        from cdms_jax.extraction.source import ExtractSettings

        values = plain(ExtractSettings())
        if command in ("predict", "physics"):
            return {
                "detector": values["detector"],
                "traces": values["traces"],
                "model": {},
                "align_clocks": None,
                "correct_gain": True,
            } | table
        return values
    if command == "simulate":
        from cdms_jax.simulation.settings import SimulateSettings

        return plain(SimulateSettings())
    if command == "select":
        from cdms_jax.selection.settings import SelectSettings

        return plain(SelectSettings()) | table
    if command == "train":
        from cdms_jax.evaluation.settings import TrainSettings

        return plain(TrainSettings()) | {"model": {}} | table
    if command == "reproduce":
        from cdms_jax.paper.settings import StudySettings

        return plain(StudySettings()) | table
    return {}


def _text(value: Any) -> str:
    return json.dumps(value, separators=(",", ":")).replace('"', "")
