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
                lambda a, b: x[:, one.variables],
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


def as_text(program: Program, names: list[str]) -> str:
    stack: list[tuple[str, int]] = []  # text, and how tightly it binds: 0 a sum, 1 a product, 2 an atom

    def operand(binding: int) -> str:
        text, own = stack.pop()
        return text if own >= binding else f"({text})"

    for code, variable, value in zip(*program, strict=True):
        step = STEPS[code]
        if step == "nothing":
            continue
        if step == "constant":
            stack.append((f"{value:.5g}", 2 if value >= 0 else 1))
            continue
        if step == "variable":
            stack.append((names[variable], 2))
        elif step == "add":
            stack.append((f"{operand(0)} + {operand(0)}".replace("+ -", "- "), 0))
        elif step in ("mul", "div"):
            stack.append(
                (f"{operand(1)} * {operand(1)}" if step == "mul" else f"{operand(1)} / {operand(2)}", 1)
            )
        else:
            stack.append((f"{step}({operand(0)})", 2))
        if value != 1:
            stack.append((f"{value:.5g} * {operand(1)}", 1))
    return stack[-1][0]
