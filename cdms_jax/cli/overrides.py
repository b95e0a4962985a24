"""Hydra overrides to plain settings, for one job or for a multirun."""

import functools
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from cdms_jax.errors import CdmsError, blame, require
from cdms_jax.settings import CONF, flattened, presets, require_choice

# A command's groups of presets, and the one that it starts from.
Groups = dict[str, str | None]
_FOLDER_VARIABLE = "CDMS_LAUNCH_DIR"


def compose(overrides: Sequence[str], groups: Groups | None = None) -> dict[str, Any]:
    """The settings that differ from the defaults. The dataclasses check them; nothing is interpolated or
    instantiated.
    """
    if not overrides:
        return {}
    import hydra
    from omegaconf import OmegaConf

    with _hydra(groups or {}):
        config = hydra.compose("job", _prepared(overrides, groups or {}), return_hydra_config=True)
        values: Any = OmegaConf.to_container(config)
    require(not values.pop("hydra")["sweeper"].get("params"), "This experiment is a sweep: add -m.")
    return values


def multirun(
    task: Callable[[dict[str, Any], list[str]], Any], overrides: Sequence[str], groups: Groups, folder: Path
) -> list[Any]:
    """Run `task(settings, overrides)` for every job, through Hydra's sweeper and launcher.

    A job that fails gives its exception as its result, and the others go on.
    """
    from hydra.core.global_hydra import GlobalHydra

    # The folder's name could hold anything, so it stays out of the override grammar.
    require("${" not in str(folder.resolve()), f"{folder.parent}: Hydra cannot work in a folder whose path holds ${{.")
    os.environ[_FOLDER_VARIABLE] = str(folder.resolve())
    own = [
        f"hydra.sweep.dir=${{oc.env:{_FOLDER_VARIABLE}}}",
        "hydra/job_logging=none",
        "hydra/hydra_logging=none",
        "hydra.job.name=cdms",
    ]
    with _hydra(groups):
        engine: Any = GlobalHydra.instance().hydra
        batches = engine.multirun("job", functools.partial(_guarded, task), [*own, *_prepared(overrides, groups)])
    return [job.return_value for batch in batches for job in batch]


def from_file(path: Path, given: Sequence[str]) -> list[str]:
    """A run's settings.yaml as overrides, but for those that `given` replaces."""
    with blame(path, OSError, ValueError, AttributeError, yaml.YAMLError):
        text = path.read_text(encoding="utf-8")
        require(
            not any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text)), "is no settings.yaml of a run."
        )
        values = flattened(yaml.safe_load(text))
        odd = [name for name in values if not re.fullmatch(r"(?!hydra)[a-z][\w.]*", name) or "._" in name]
        require(not odd and "${" not in text, "is no settings.yaml of a run.")
    replaced = tuple(f"{key_of(override)}." for override in given)
    chosen = {
        name.removesuffix(".kind"): value for name, value in values.items() if not f"{name}.".startswith(replaced)
    }
    return [
        f"{name}={value if name in ('model', 'split') else json.dumps(value, ensure_ascii=False)}"
        for name, value in chosen.items()
    ]


def key_of(override: str) -> str:
    return override.lstrip("+~").partition("=")[0]


def _guarded(task: Callable[[dict[str, Any], list[str]], Any], config: Any) -> Any:
    from hydra.core.hydra_config import HydraConfig
    from omegaconf import OmegaConf

    overrides = [override.lstrip("+") for override in HydraConfig.get().overrides.task]
    try:
        return task(OmegaConf.to_container(config), overrides)  # type: ignore[arg-type]
    except Exception as error:
        return CdmsError(str(error) if isinstance(error, CdmsError) else f"{type(error).__name__}: {error}")


def _prepared(overrides: Sequence[str], groups: Groups) -> list[str]:
    """Defaults live in the dataclasses and not in Hydra's config, so each setting is added with ++."""
    prepared = []
    for override in overrides:
        key, value = key_of(override), override.partition("=")[2]
        if key in groups and re.fullmatch(r"[\w,-]*", value):
            for choice in value.split(","):
                require_choice(choice, key, presets(key))
        own = key.startswith("hydra") or override.startswith("~")
        prepared.append(override if own else f"{'' if key in groups else '++'}{key}={value}")
    return prepared


@contextmanager
def _hydra(groups: Groups) -> Iterator[None]:
    import hydra
    from hydra.core.config_store import ConfigStore
    from hydra.errors import HydraException, OverrideParseException
    from omegaconf.errors import OmegaConfBaseException

    ConfigStore.instance().store(
        "job", {"defaults": ["_self_", *({group: choice} for group, choice in groups.items())]}
    )
    try:
        with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            yield
    except OverrideParseException as error:
        raise CdmsError(
            f"{error.override.lstrip('+')} cannot be read as a setting. Write name=value, and quote lists: "
            "'name=[1,2]'."
        ) from error
    except (HydraException, OmegaConfBaseException) as error:
        message = str(error).strip().partition("\n")[0].replace("'++", "'")
        if "Ambiguous value" in message:
            message += ". Add -m to sweep over the values, or put a list in brackets."
        elif "hydra/launcher" in message:
            message += ". The launchers are extras: pip install '.[workstation]' or '.[slurm]'"
        raise CdmsError(message) from error
