"""Fitted formulas as text."""

import numpy as np
import pandas as pd

from cdms_jax import features
from cdms_jax.inference.predictor import Predictor
from cdms_jax.models.symbolic import formula


def sinh_text(predictor: Predictor, target: int = 0) -> str:
    a, b, c, d = (predictor.params[name][0, target] for name in "abcd")
    scale, unit = (1e6, " in µs") if features.is_time(predictor.names[0]) else (1, "")
    curve = f"{a:.4g} sinh({b / scale:.4g} (t − {c * scale:.4g})) + {d:.4g}".replace("+ -", "− ").replace("− -", "+ ")
    return f"{predictor.targets[target]} = {curve} mm, with t = {' − '.join(predictor.names)}{unit}."


def pareto_front(predictor: Predictor, history: dict[str, np.ndarray]) -> pd.DataFrame:
    front = {name: values[0] for name, values in history.items()}
    rows = [
        {
            "chosen": "✓" if row == front["chosen"] else "",
            "length": np.count_nonzero(front["codes"][row]),
            "validation RMSE (mm)": float(front["rmse"][row]),
            "formula": formula.as_text(
                formula.Program(*(front[name][row] for name in formula.Program._fields)), list(predictor.names)
            ),
        }
        for row in np.flatnonzero(np.isfinite(front["rmse"]))
    ]
    return pd.DataFrame(rows)
