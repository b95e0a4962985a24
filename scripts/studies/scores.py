"""How predictions compare with planted truth, which is in the columns true_x, true_y and energy_kev."""

import numpy as np
import pandas as pd

AT_THE_LINES = "at the lines"
TIMING_ALONE = "at the lines, timing alone"


def scores(predictions: pd.DataFrame) -> dict[str, float]:
    """Of the events without a flag. Coverage is that of each coordinate, and all shares are in per cent."""
    kept = predictions[predictions["flags"] == ""]
    targets = [name for name in "xy" if f"{name}_pred" in kept]
    errors = np.array([kept[f"{name}_pred"] - kept[f"true_{name}"] for name in targets])
    result = {"unflagged": 100 * len(kept) / len(predictions), "rmse_mm": np.sqrt((errors**2).sum(axis=0).mean())}
    result |= _coverage("within", errors / np.array([kept[f"{name}_sigma"] for name in targets]))
    if {"energy_pred", "energy_kev"} <= set(kept) and kept["energy_pred"].notna().any():
        ratio = kept["energy_pred"] / kept["energy_kev"]
        result |= {"energy_bias": 100 * (ratio.mean() - 1), "energy_scatter": 100 * ratio.std()}
        result |= _coverage("energy_within", (kept["energy_pred"] - kept["energy_kev"]) / kept["energy_sigma"])
    return result


def _coverage(name: str, pulls: np.ndarray) -> dict[str, float]:
    return {f"{name}_{width}": 100 * np.mean(np.abs(pulls) <= width) for width in (1, 2)}
