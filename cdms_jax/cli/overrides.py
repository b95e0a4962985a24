"""Hydra's composition of a command's defaults, presets and overrides into plain settings."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

from cdms_jax.cli.defaults import defaults_of, groups_of, model_defaults
from cdms_jax.errors import CdmsError, require
from cdms_jax.settings import CONF, presets, require_choice

JOB = "cdms_job"  # the primary config, which is made from the dataclasses' defaults
_STORED = "cdms_stored"  # the model of --settings, as a choice in its group

_HINTS = {
    "Ambiguous value": "Add -m to sweep over the values, or put a list in brackets.",
    "hydra/launcher": "The launchers are extras: pip install '.[workstation]' or '.[slurm]'",
    "hydra/sweeper": "Optuna's sweeper is an extra: pip install '.[optuna]'",
}


class Program(NamedTuple):
    """The running command, the user's own config folder, and settings that take the place of defaults."""

    command: str
    config_dir: Path | None
    start: dict[str, Any]

    @property
    def folders(self) -> list[Path]:
        """The user's comes first, so that none of their files is hidden by a preset of the same name."""
        return [self.config_dir.resolve(), CONF] if self.config_dir else [CONF]

    @property
    def groups(self) -> list[str]:
        return groups_of(self.command, self.folders)


_program: ContextVar[Program] = ContextVar("program")


@contextmanager
def running(program: Program) -> Iterator[None]:
    require(not program.config_dir or program.config_dir.is_dir(), f"{program.config_dir}: no such folder.")
    token = _program.set(program)
    try:
        yield
    finally:
        _program.reset(token)


def compose(overrides: Sequence[str]) -> dict[str, Any]:
    """One job's settings, for the dataclasses to check."""
    if not overrides:
        return dict(_program.get().start)
    with hydra_session() as names:
        config = _composed(overrides, names)
        require(not config.hydra.sweeper.get("params"), "This experiment is a sweep: add -m.")
        return resolved(config, names)


def shown(overrides: Sequence[str], part: str, package: str | None, *, resolve: bool) -> str:
    """The text of `--cfg`."""
    from omegaconf import OmegaConf

    with hydra_session() as names:
        config = _completed(_composed(overrides, names))
        keys = [key for key in config if part == "all" or (key == "hydra") == (part == "hydra")]
        if resolve:
            OmegaConf.set_readonly(config.hydra, None)
            OmegaConf.resolve(config)
        values = _contents(config, keys, resolve=False)
        if package in (None, "_global_"):
            return OmegaConf.to_yaml(values)
        chosen = OmegaConf.select(OmegaConf.create(values), str(package), default=...)
        require(chosen is not ..., f"There is no setting {package}.")
        return f"# @package {package}\n{OmegaConf.to_yaml(chosen)}" if OmegaConf.is_config(chosen) else f"{chosen}\n"


def resolved(config: Any, names: Collection[str]) -> dict[str, Any]:
    """With interpolations replaced. A key that is no setting may serve as a variable for them."""
    config = _completed(config)
    keys = [key for key in config if key != "hydra"]
    variables = re.findall(r"\$\{\s*(\w+)", str(_contents(config, keys, resolve=False)))
    return _contents(config, [key for key in keys if key in names or key not in variables], resolve=True)


def key_of(override: str) -> str:
    return override.lstrip("+~").partition("=")[0]


def prepared(overrides: Sequence[str], names: Collection[str]) -> list[str]:
    """Overrides that need no +, and whose unknown names reach the dataclasses, which suggest the right one."""
    folders = _program.get().folders
    groups = _program.get().groups
    result = []
    for override in overrides:
        key = key_of(override)
        value = override.partition("=")[2]
        if override.startswith("~"):
            # Hydra cannot delete a null, nor a model's default, which is filled in later.
            is_setting = "." in key and key.partition(".")[0] in names and "=" not in override
            result += [f"{key}=0", override] if is_setting else [override]
        elif key in groups and not value.startswith(("{", "[")):
            for choice in value.split(",") if re.fullmatch(r"[\w,-]*", value) else ():
                require_choice(choice, key, presets(key, folders))
            result.append(f"{key}={value}")
        elif key.startswith("hydra") or re.search("[/@]", key) or (presets(key, folders) and key not in names):
            result.append(override)
        else:
            result.append(f"{'' if key.partition('.')[0] in names else '++'}{key}={value}")
    return result


@contextmanager
def hydra_session() -> Iterator[list[str]]:
    """Set Hydra up for the running command, and yield the names of its settings."""
    import hydra
    from hydra.core.config_store import ConfigStore
    from hydra.errors import HydraException
    from omegaconf.errors import OmegaConfBaseException
    from yaml import YAMLError

    program = _program.get()
    first, *others = program.folders
    values = defaults_of(program.command) | program.start
    choices: dict[str, str | None] = dict.fromkeys(program.groups)
    if isinstance(program.start.get("model"), dict):  # any job's other choice replaces it whole
        ConfigStore.instance().store(_STORED, values["model"], group="model")
        choices["model"] = _STORED
        values["model"] = {}
    ConfigStore.instance().store(JOB, _primary(values, choices, others))
    try:
        with hydra.initialize_config_dir(str(first), version_base="1.3"):
            yield list(values)
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise CdmsError(explained(error)) from error


def explained(error: Exception) -> str:
    """One line for an error of Hydra's."""
    from hydra.errors import OverrideParseException
    from yaml import YAMLError

    if isinstance(error, OverrideParseException):
        override = error.override.lstrip("+")
        return f"{override} cannot be read as a setting. Write name=value, and quote lists: 'name=[1,2]'."
    if isinstance(error, YAMLError):
        return f"A config is not valid YAML: {' '.join(str(error).split())}"
    message = str(error).strip().partition("\n")[0].replace("'++", "'")
    return ". ".join([message, *(hint for sign, hint in _HINTS.items() if sign in message)][:2])


def _primary(values: dict[str, Any], choices: dict[str, str | None], search: list[Path]) -> Any:
    from omegaconf import OmegaConf

    defaults = ["_self_", *({group: choice} for group, choice in choices.items())]
    searched = {"searchpath": [f"file://{folder}" for folder in search]}
    config = OmegaConf.create({"defaults": defaults, **values, "hydra": searched})
    for name, value in values.items():
        if isinstance(value, dict):
            OmegaConf.set_struct(config[name], False)  # which settings a model has is known only once it is chosen
    return config


def _composed(overrides: Sequence[str], names: Collection[str]) -> Any:
    import hydra
    from hydra.core.hydra_config import HydraConfig

    config = hydra.compose(JOB, prepared(overrides, names), return_hydra_config=True)
    HydraConfig.instance().set_config(config)  # for ${hydra:...}
    return config


def _completed(config: Any) -> Any:
    """With the chosen model's defaults, so that they can be shown and referred to."""
    from omegaconf import OmegaConf

    model = config.get("model")
    is_trained = "seeds" in config  # elsewhere, `model` only names the class of a stored one
    if is_trained and OmegaConf.is_dict(model) and "_target_" not in model:
        for name, value in model_defaults(model.get("kind")).items():
            model.setdefault(name, value)
    return config


def _contents(config: Any, keys: list[str], *, resolve: bool) -> dict[str, Any]:
    from omegaconf import OmegaConf

    def contents(key: str) -> Any:
        if not OmegaConf.is_config(value := config[key]):
            return value
        return OmegaConf.to_container(value, resolve=True, throw_on_missing=True)

    raw: Any = OmegaConf.to_container(config)
    return {key: contents(key) if resolve else raw[key] for key in keys}
