"""Formulas as arrays: a postfix program that is run by a stack machine, never by `eval`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

LENGTH = 96
_DEPTH = 24
# A step's code is its place here. Binary steps take the top of the stack as their left operand.
STEPS = ("nothing", "constant", "variable", "add", "mul", "div", "sin", "cos", "exp")
_PUSHES = np.array([0, 1, 1, -1, -1, -1, 0, 0, 0])


class Program(NamedTuple):
    codes: Any  # (step,)
    variables: Any  # (step,): the input that a variable step reads
    values: Any  # (step,): each step's result is multiplied by this


def assemble(steps: list[tuple[str, int, float]]) -> Program:
    names, variables, values = zip(*steps, *[("nothing", 0, 1.0)] * (LENGTH - len(steps)), strict=True)
    return Program(np.array([STEPS.index(name) for name in names]), np.array(variables), np.array(values))


def evaluate(program: Program, x: Float[Array, "event input"]) -> Float[Array, " event"]:
    def step(state: tuple[Array, Array], one: Program) -> tuple[tuple[Array, Array], None]:
        stack, top = state
        result = jax.lax.switch(
            one.codes,
            (
                lambda a, b: a,
                lambda a, b: jnp.ones_like(a),
                lambda a, b: jnp.take(x, one.variables, axis=1),
                jnp.add,
                jnp.multiply,
                jnp.divide,
                lambda a, b: jnp.sin(a),
                lambda a, b: jnp.cos(a),
                lambda a, b: jnp.exp(a),
            ),
            stack[top],
            stack[top - 1],
        )
        top += jnp.asarray(_PUSHES)[one.codes]
        return (stack.at[top].set(one.values * result), top), None

    (stack, top), _ = jax.lax.scan(step, (jnp.zeros((_DEPTH, len(x)), x.dtype), jnp.array(0)), program)
    return stack[top]


class _Term(NamedTuple):
    """factor × text, so that factors can be gathered into one. A constant has no text."""

    factor: float
    text: str = ""
    binding: int = 2  # of the text: 0 a sum, 1 a product, 2 an atom

    def bare(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"

    def __str__(self) -> str:
        number = f"{self.factor:.5g}"
        return (
            number
            if not self.text
            else self.text
            if number == "1"
            else f"{number} * {self.bare(1)}".replace("* 1 /", "/")
        )


def as_text(program: Program, names: list[str]) -> str:
    stack: list[_Term] = []
    for code, variable, value in zip(*program, strict=True):
        if (step := STEPS[code]) == "nothing":
            continue
        if step in ("constant", "variable"):
            term = _Term(1.0, names[variable] if step == "variable" else "")
        elif step in ("add", "mul", "div"):
            term = _combined(step, stack.pop(), stack.pop())
        else:
            term = _Term(1.0, f"{step}({stack.pop()})")
        stack.append(term._replace(factor=term.factor * value))
    return str(stack[-1])


def _combined(step: str, left: _Term, right: _Term) -> _Term:
    if step == "add" and left.text == right.text:
        return left._replace(factor=left.factor + right.factor)
    if step == "add":
        return _Term(1.0, f"{left} + {right}".replace("+ -", "- "), 0)
    factor = left.factor * right.factor if step == "mul" else left.factor / right.factor
    if not right.text or (step == "mul" and not left.text):
        return (right if right.text else left)._replace(factor=factor)
    return _Term(
        factor, f"{left.bare(1)} * {right.bare(1)}" if step == "mul" else f"{left.bare(1) or 1} / {right.bare(2)}", 1
    )
