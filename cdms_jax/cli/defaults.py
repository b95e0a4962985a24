"""The settings part of each command's help, taken from the dataclasses that hold the defaults."""

import json
from typing import Any

from cdms_jax.settings import flattened, plain, preset, presets


def settings_help(command: str) -> str:
    values = flattened(_defaults(command))
    lines = [f"  {name}={_text(value)}" for name, value in values.items()]
    groups = [group for group in ("detector", "split") if any(name.startswith(f"{group}.") for name in values)]
    lines += [f"  {group}={'|'.join(presets(group))}" for group in groups]
    if command == "train":
        from cdms_jax.models import build_model

        lines.append(f"  experiment={'|'.join(presets('experiment'))}")
        for name in presets("model"):
            own = plain(build_model(preset("model", name)))
            lines.append(f"  model={name}" + "".join(f" model.{key}={_text(value)}" for key, value in own.items()))
    return "\nsettings, with their defaults:\n" + "\n".join(lines) if lines else "\nThis command has no settings."


def _defaults(command: str) -> dict[str, Any]:
    from cdms_jax.io.tables.read import TableSettings

    table = {"table": plain(TableSettings())}
    if command in ("extract", "inspect", "predict"):
        from cdms_jax.extraction.source import ExtractSettings

        values = plain(ExtractSettings())
        return {key: values[key] for key in ("detector", "traces")} | table if command == "predict" else values
    if command == "simulate":
        from cdms_jax.simulation.settings import SimulateSettings

        return plain(SimulateSettings())
    if command == "select":
        from cdms_jax.selection.cuts import SelectSettings

        return plain(SelectSettings()) | table
    if command == "train":
        from cdms_jax.evaluation.settings import TrainSettings

        return plain(TrainSettings()) | table
    if command == "reproduce":
        from cdms_jax.paper.settings import StudySettings

        return plain(StudySettings()) | table
    return {}


def _text(value: Any) -> str:
    return json.dumps(value, separators=(",", ":")).replace('"', "")
