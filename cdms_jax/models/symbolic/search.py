"""Symbolic regression through the optional package pyoperon."""

import importlib.util
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from cdms_jax import features, progress, runtime
from cdms_jax.errors import require
from cdms_jax.models.base import Estimate, Fit, Model, Params
from cdms_jax.models.data import TrainingData
from cdms_jax.models.exhibits import Exhibit, Listing
from cdms_jax.models.symbolic import formula
from cdms_jax.settings import require_positive

INSTALL = "Install it from the project's folder with: pip install '.[symbolic]'"
_MOST_EVENTS = 1000
_MOST_CHECKS = 8192
_SPARE_ROWS = 8  # a front has one formula of each length, and the search adds a few steps to scale them


def is_available() -> bool:
    return importlib.util.find_spec("pyoperon") is not None


@dataclass(frozen=True)
class Symbolic(Model):
    """Searches formulas of +, ×, ÷, sin, cos and exp, with times in µs and the position in mm."""

    kind = "symbolic"
    inputs: tuple[str, ...] = ("PCstart", "PArise", "PFstart")
    max_length: int = 15  # operators and operands
    generations: int = 60
    population: int = 300
    tolerance: float = 0.05  # the shortest formula within this share of the best RMSE is chosen

    def __post_init__(self) -> None:
        require_positive(self, "model.", "generations", "population")
        require_positive(self, "model.", "tolerance", or_zero=True)
        require(3 <= self.max_length <= 40, f"model.max_length must be from 3 to 40, not {self.max_length}.")

    def columns(self) -> tuple[str, ...]:
        return self.inputs

    def fit(self, data: TrainingData) -> Fit:
        require(is_available(), f"model=symbolic needs the package pyoperon. {INSTALL}")
        require(data.y.shape[1] == 1, "model=symbolic fits one coordinate. Choose it with target=.")
        units = np.array([1e6 if features.is_time(name) else 1.0 for name in data.names])

        def fit_one(members: np.ndarray) -> Any:
            front = self._front_of(data, int(members[0]), units)
            chosen = np.flatnonzero(front["rmse"] <= (1 + self.tolerance) * np.nanmin(front["rmse"]))[0]
            params = {name: front[name][chosen] for name in formula.Program._fields} | {"units": units}
            advance(1)
            return jax.tree.map(lambda leaf: np.asarray(leaf)[None], (params, front | {"chosen": chosen}))

        with progress.task("Searching formulas", len(data.seeds)) as advance:
            return Fit(*runtime.over_groups(fit_one, len(data.seeds), 1))

    def describe(self, fit: Fit, names: tuple[str, ...], targets: tuple[str, ...]) -> list[Exhibit]:
        front = runtime.take(fit.history, 0)
        rows = np.flatnonzero(np.isfinite(front["rmse"]))
        programs = formula.Program(*(front[name] for name in formula.Program._fields))
        columns = {
            "chosen": np.where(rows == front["chosen"], "✓", ""),
            "length": np.count_nonzero(programs.codes[rows], axis=1),
            "RMSE (mm)": front["rmse"][rows],
            "formula": [formula.as_text(runtime.take(programs, row), list(names)) for row in rows],
        }
        caption = (
            "The first seed's Pareto front, with times in µs and the position in mm. "
            "They are judged by the larger of their validation and training errors."
        )
        return [Listing(caption, columns)]

    def predict(self, params: Params, x: Float[Array, "event feature"]) -> Estimate:
        program = formula.Program(*(params[name] for name in formula.Program._fields))
        return Estimate(formula.evaluate(program, x * params["units"][None])[:, None])

    def _front_of(self, data: TrainingData, split: int, units: np.ndarray) -> dict[str, np.ndarray]:
        seed = int(data.seeds[split])
        events = np.random.default_rng(seed).permutation(data.train_events(split))[:_MOST_EVENTS]
        programs = self._search(data.x[events] * units, data.y[events, 0], seed)
        # A formula may have a pole that only a few events come near, so all the training events have a say too.
        parts = (data.validation_events(split), data.train_events(split))
        rmse = np.max([_rmse(programs, data, events, units) for events in parts], axis=0)
        return _front(programs, rmse, self.max_length + _SPARE_ROWS)

    def _search(self, x: np.ndarray, y: np.ndarray, seed: int) -> list[formula.Program]:
        from pyoperon.sklearn import SymbolicRegressor

        search = SymbolicRegressor(
            allowed_symbols="add,mul,div,sin,cos,exp,constant,variable",
            objectives=["r2", "length"],
            max_length=self.max_length,
            initialization_max_length=min(10, self.max_length),
            generations=self.generations,
            population_size=self.population,
            optimizer_iterations=3,
            random_state=seed,
            n_threads=1,  # with more, a seed does not repeat
        ).fit(np.asfortranarray(x), y)
        column = {identity: index for index, identity in enumerate(search.variables_)}
        return [formula.assemble(_steps(entry["tree"], column)) for entry in search.pareto_front_]


_evaluate = jax.jit(formula.evaluate)


def _rmse(
    programs: list[formula.Program], data: TrainingData, events: np.ndarray, units: np.ndarray
) -> Float[np.ndarray, " program"]:
    events = events[:: 1 + len(events) // _MOST_CHECKS]
    x = runtime.padded(data.x[events] * units, _MOST_CHECKS)
    guesses = np.array([runtime.in_float64(_evaluate, program, x)[: len(events)] for program in programs])
    with np.errstate(over="ignore", invalid="ignore"):
        return np.sqrt(((guesses - data.y[events, 0]) ** 2).mean(axis=1))


def _steps(tree: Any, column: dict[int, int]) -> list[tuple[str, int, float]]:
    steps = []
    for node in tree.Nodes:
        if node.IsLeaf:
            steps.append(
                ("variable", column[node.HashValue], node.Value) if node.IsVariable else ("constant", 0, node.Value)
            )
        else:
            name = {"+": "add", "*": "mul", "/": "div"}.get(node.Name, node.Name)
            steps += [(name, 0, 1.0)] * max(0, node.Arity - 2) + [(name, 0, node.Value)]
    return steps


def _front(programs: list[formula.Program], rmse: np.ndarray, size: int) -> dict[str, np.ndarray]:
    """The formulas that beat every shorter one, shortest first, padded with NaN errors."""
    kept: list[int] = []
    for index in np.lexsort((rmse, [np.count_nonzero(program.codes) for program in programs])):
        if rmse[index] < (rmse[kept[-1]] if kept else np.inf):
            kept.append(index)
    require(kept, "The search found no formula that is finite on the training and validation events.")
    rows = runtime.padded(np.array(kept[-size:]), size)
    front = {name: np.stack([getattr(programs[row], name) for row in rows]) for name in formula.Program._fields}
    return front | {"rmse": np.where(np.arange(size) < len(kept), rmse[rows], np.nan)}
