"""The paper's analytic benchmark."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cdms_jax import features
from cdms_jax.errors import require
from cdms_jax.models.base import Estimate, Fit, Model, Params
from cdms_jax.models.data import TrainingData
from cdms_jax.models.exhibits import Exhibit


@dataclass(frozen=True)
class Sinh(Model):
    """y = a sinh(b (t − c)) + d. As in the paper, it is fitted to training and validation events together."""

    kind = "sinh"
    column: str = "PCr20"
    minus: str | None = None  # t is `column` less this one

    def columns(self) -> tuple[str, ...]:
        return (self.column, self.minus) if self.minus else (self.column,)

    def fit(self, data: TrainingData) -> Fit:
        _, distinct, owner = np.unique(data.hidden, axis=0, return_index=True, return_inverse=True)
        pools = [data.seen_events(split) for split in distinct]
        t = _parameter(data.x)
        require(
            all(np.ptp(t[pool]) > 0 for pool in pools), f"{' − '.join(self.columns())} is constant, so no sinh fits it."
        )
        fitted = np.array([[_least_squares(t[pool], y) for y in data.y[pool].T] for pool in pools])[owner.ravel()]
        return Fit(dict(zip("abcd", np.moveaxis(fitted, 2, 0), strict=True)))

    def describe(self, fit: Fit, names: tuple[str, ...], targets: tuple[str, ...]) -> list[Exhibit]:
        scale, unit = (1e6, " in µs") if features.is_time(names[0]) else (1, "")
        lines: list[Exhibit] = []
        for index, target in enumerate(targets):
            a, b, c, d = (fit.params[name][0, index] for name in "abcd")
            curve = f"{a:.4g} sinh({b / scale:.4g} (t − {c * scale:.4g})) + {d:.4g}"
            curve = curve.replace("+ -", "− ").replace("− -", "+ ")
            lines.append(f"{target} = {curve} mm, with t = {' − '.join(names)}{unit}.")
        return lines

    def predict(self, params: Params, x: Float[Array, "event feature"]) -> Estimate:
        a, b, c, d = (params[name][None] for name in "abcd")
        return Estimate(a * jnp.sinh(b * (_parameter(x)[:, None] - c)) + d)


def _parameter(x: "np.ndarray | Array") -> "np.ndarray | Array":
    return x[:, 0] - x[:, 1] if x.shape[1] == 2 else x[:, 0]


def _least_squares(t: "np.ndarray | Array", y: np.ndarray) -> tuple[float, float, float, float]:
    """a and d are linear, so only b and c are searched for, on a standardised t."""
    from scipy.optimize import least_squares

    mean = float(t.mean())
    scale = float(t.std())
    u = np.asarray(t - mean) / scale

    def line(shape: np.ndarray) -> tuple[float, float, np.ndarray]:
        curve = np.sinh(np.clip(shape[0] * (u - shape[1]), -50, 50))
        centred = curve - curve.mean()
        slope = (centred * y).sum() / max((centred**2).sum(), 1e-300)
        return slope, y.mean() - slope * curve.mean(), y - y.mean() - slope * centred

    tries = [least_squares(lambda shape: line(shape)[2], (b, 0.0), bounds=((1e-3, -10), (10, 10))) for b in (0.3, 1.5)]
    best = min(tries, key=lambda result: result.cost).x
    a, d, _ = line(best)
    return a, best[0] / scale, mean + best[1] * scale, d
