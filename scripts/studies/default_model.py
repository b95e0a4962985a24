"""The default model's error over OLS's on simulated scans of many kinds, from times, each position left out.

These seeds played no part in the model's design.

    python -m scripts.studies.default_model
"""

from typing import Any

import numpy as np
import pandas as pd

import cdms_jax as cdms
from scripts.studies.simulated import table_of

KINDS: dict[str, dict[str, Any]] = {
    "default": {},
    "steady runs": {"run_scatter": {"delay_s": 0.3e-6, "rise": 0.01, "prompt": 0.02, "fall": 0.01}},
    "unsteady shapes": {"run_scatter": {"rise": 0.08, "prompt": 0.25, "fall": 0.2}},
    "unsteady delays": {"run_scatter": {"delay_s": 3e-6, "rise": 0.02, "prompt": 0.03, "fall": 0.02}},
    "real instability": {"instability": "real"},
    "noisy": {"noise_counts": 30.0},
    "10 % background": {"faults": {"background": 0.1}},
    "12 mm long": {"positions_mm": np.linspace(-30, -18, 13).tolist()},
    "across the crystal": {"positions_mm": np.linspace(-45, 45, 13).tolist()},
    "six positions": {"positions_mm": np.linspace(-42, 0, 6).tolist()},
    "a face, six channels": {"detector": "hv6", "grid_mm": 14, "events_per_position": 30},
}


def error_ratio(table: pd.DataFrame) -> float:
    """Over the events that came from the source."""
    from_source = np.hypot(table["true_x"] - table.get("x", 0), table["true_y"] - table["y"]) < 3

    def rmse(model: str) -> float:
        run = cdms.train(table, model=model, features="timing", split={"name": "leave_one_out", "inner_folds": 0})
        squares = sum((run.predictions[f"{name}_pred"] - table[name]) ** 2 for name in run.predictor.targets)
        return squares[from_source].mean() ** 0.5

    return rmse("blend") / rmse("ols")


if __name__ == "__main__":
    ratios = {
        kind: [
            error_ratio(table_of(amplitudes=False, **{"events_per_position": 100, "seed": seed, **settings}))
            for seed in range(200, 204)
        ]
        for kind, settings in KINDS.items()
    }
    results = pd.DataFrame(ratios).T
    print(results.agg(["mean", "max"], axis=1).round(2).to_string())
    print(f"Mean {results.stack().mean():.2f}; above 1 in {(results.stack() > 1).sum()} of {results.size}.")
