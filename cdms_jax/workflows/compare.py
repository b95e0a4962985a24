"""`compare`: is one model better than another?"""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from cdms_jax.errors import blame, require
from cdms_jax.evaluation.intervals import leaves_each_out
from cdms_jax.evaluation.ranking import Summary, rank
from cdms_jax.io.output import check_free
from cdms_jax.io.paths import PathLike, as_path
from cdms_jax.workflows.run import MARKER, Run, read_summary
from cdms_jax.workflows.sweep import runs_under, write_page

type RunInput = Run | PathLike

_log = logging.getLogger(__name__)


def compare(
    *runs: RunInput | Iterable[RunInput] | Mapping[str, RunInput],
    on: str | None = None,
    baseline: str | None = None,
    page: PathLike | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Each run's RMSE, and its difference from the baseline's at the same positions, with 95 % intervals.

    `runs` are `Run`s, run folders or a sweep's folder, or a mapping that names them. `on` is "inner", "held_out"
    or "validation"; by default it is the error at positions left out in turn. The baseline is a run's name, by
    default the best one's. `verdict` is "better", "worse" or "cannot be told apart". `page` names an HTML file
    to write, as `cdms report` does.
    """
    named = [pair for one in runs for pair in _named(one)]
    summaries: dict[str, Summary] = {}
    for name, run in named:
        copies = sum(other.partition(" #")[0] == name for other in summaries)
        summaries[f"{name} #{copies + 1}" if copies else name] = _summary(run)
    require(summaries, "compare needs runs.")
    with blame("The runs", KeyError, TypeError):
        each_left_out = all(leaves_each_out(summary.metrics) for summary in summaries.values())
        ranking = rank(summaries, on or ("held_out" if each_left_out else "inner"), baseline)
    for note in ranking.notes:
        _log.warning(note)
    if page is not None:
        check_free(as_path(page), overwrite=overwrite, inputs=[run for _, run in named if isinstance(run, Path)])
        write_page(ranking, "Comparison of runs", as_path(page), overwrite=overwrite)
    differences = ranking.differences(ranking.by)
    numbers = np.hstack([ranking.intervals(ranking.by), [difference.interval for difference in differences]])
    columns = [f"{quantity}{bound}_mm" for quantity in ("rmse", "difference") for bound in ("", "_low", "_high")]
    table = pd.DataFrame(numbers, pd.Index(list(ranking.metrics), name="run"), columns)
    return table.assign(verdict=[difference.verdict for difference in differences], on=ranking.by)


def _named(runs: RunInput | Iterable[RunInput] | Mapping[str, RunInput]) -> list[tuple[str, Run | Path]]:
    if isinstance(runs, Run):
        return [(runs.settings["model"]["kind"], runs)]
    if isinstance(runs, Mapping):
        groups = {str(name): _named(run) for name, run in runs.items()}
        return [
            (f"{name}/{own}" if len(group) > 1 else name, run) for name, group in groups.items() for own, run in group
        ]
    if isinstance(runs, list | tuple):
        return [pair for run in runs for pair in _named(run)]
    require(isinstance(runs, str | Path), f"compare takes runs or their folders, not {type(runs).__name__}.")
    path = as_path(runs)  # type: ignore[arg-type]
    folders = [path] if (path / MARKER).exists() else runs_under(path)
    return [(folder.resolve().name, folder) for folder in folders]


def _summary(run: Run | Path) -> Summary:
    return Summary(run.settings, run.metrics, run.provenance) if isinstance(run, Run) else read_summary(run)
