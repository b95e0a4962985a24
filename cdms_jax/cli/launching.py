"""A multirun through Hydra's sweeper and launcher, in which a failed job costs no other."""

import functools
import json
import logging
import os
import tempfile
import traceback
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from cdms_jax.cli import compiled, overrides
from cdms_jax.errors import CdmsError, require

_FOLDER_VARIABLE = "CDMS_LAUNCH_DIR"
# The folder's name could hold anything, so it stays out of the override grammar.
_HYDRA_SETTINGS = (
    f"hydra.sweep.dir=${{oc.env:{_FOLDER_VARIABLE}}}",
    "hydra/job_logging=none",
    "hydra/hydra_logging=none",
    "hydra.job.name=cdms",
)
_CHATTY_LOGGERS = ("hydra_plugins.hydra_optuna_sweeper", "optuna.storages")
_OUT_OF_TIME = (
    "Slurm's time limit was reached. The same command goes on from what was saved; hydra.launcher.timeout_min "
    "sets the limit."
)
_SLURM_SCRIPTS = ".submitit/**/*_submission.sh"

_log = logging.getLogger(__name__)


class Job(NamedTuple):
    number: int
    values: dict[str, Any]
    swept: list[str]  # the overrides that set it apart from the others


class Result(NamedTuple):
    """In JSON's types."""

    score: float | None = None  # what the sweeper minimises
    details: Any = None
    error: str | None = None
    trace: str = ""  # of an error that is no mistake in the files or settings


Task = Callable[[Job], Result | None]


def multirun(task: Task, given: Sequence[str], folder: Path) -> list[Result]:
    """Every job's result. They come back through files, as a sweeper need not hand them on."""
    from hydra.core.global_hydra import GlobalHydra
    from hydra.errors import HydraException
    from omegaconf.errors import OmegaConfBaseException
    from yaml import YAMLError

    folder = folder.resolve()
    require("${" not in str(folder), f"{folder.parent}: Hydra cannot work in a folder whose path holds ${{.")
    os.environ[_FOLDER_VARIABLE] = str(folder)
    for name in _CHATTY_LOGGERS:
        logging.getLogger(name).setLevel(logging.CRITICAL)
    folder.mkdir(parents=True, exist_ok=True)
    with overrides.hydra_session() as names, tempfile.TemporaryDirectory(dir=folder) as inbox:
        words = overrides.prepared(given, names)
        job = functools.partial(_guarded, task, names, _fixed_keys(words), Path(inbox))
        engine: Any = GlobalHydra.instance().hydra
        try:
            engine.multirun(overrides.JOB, job, [*_HYDRA_SETTINGS, *words])
        except KeyboardInterrupt:
            if any(folder.glob(_SLURM_SCRIPTS)):
                _log.warning("Jobs that Slurm already has go on. Wait for them, or use: scancel --me --name=cdms")
            raise
        except HydraException, OmegaConfBaseException, YAMLError:
            raise
        except Exception as error:  # the launcher's own, as when the scheduler kills a job
            results = _collected(Path(inbox))
            if results and all(result.error for result in results):  # a sweeper stumbles over having no best
                return results
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise CdmsError(
                f"The launcher failed: {cause}\nFinished jobs are kept, and the same command does the rest."
            ) from error
        return _collected(Path(inbox))


def _fixed_keys(words: list[str]) -> set[str]:
    from hydra.core.override_parser.overrides_parser import OverridesParser

    parsed = OverridesParser.create().parse_overrides(words)
    return {override.key_or_group for override in parsed if not override.is_sweep_override()}


def _guarded(task: Task, names: Collection[str], fixed: set[str], inbox: Path, config: Any) -> float | None:
    from hydra.core.hydra_config import HydraConfig
    from omegaconf.errors import OmegaConfBaseException

    hydra = HydraConfig.get()
    swept = [word.lstrip("+") for word in hydra.overrides.task if overrides.key_of(word) not in fixed]
    where = f" (in the job {' '.join(swept)})" if swept else ""
    try:
        with compiled.mended():
            result = task(Job(int(hydra.job.num), overrides.resolved(config, names), swept)) or Result()
    except OmegaConfBaseException as error:
        result = Result(error=overrides.explained(error) + where)
    except (CdmsError, OSError) as error:
        result = Result(error=f"{error}{where}")
    except (Exception, SystemExit) as error:  # the second would end the whole sweep
        if not _is_the_schedulers(error):
            result = Result(error=f"{type(error).__name__}: {error}{where}", trace=traceback.format_exc())
        elif isinstance(error, SystemExit):  # it was preempted, and is back in the queue
            raise
        else:
            result = Result(error=_OUT_OF_TIME + where)
    with suppress(FileNotFoundError):  # a queued job outlives a command that was stopped
        (inbox / f"{int(hydra.job.num):09d}.json").write_text(json.dumps(result), encoding="utf-8")
    return result.score


def _is_the_schedulers(error: BaseException) -> bool:
    """Whether it comes from submitit's handler of Slurm's signal."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return str(frame.f_globals.get("__name__")).startswith("submitit.")


def _collected(inbox: Path) -> list[Result]:
    return [Result(*json.loads(path.read_bytes())) for path in sorted(inbox.glob("*.json"))]
