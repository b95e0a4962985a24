"""Learning curves as a TensorBoard log."""

from pathlib import Path

import numpy as np
import pandas as pd

_MOST_SEEDS = 10  # that get curves of their own


def write_curves(folder: Path, history: dict[str, np.ndarray], seeds: list[int]) -> None:
    from tensorboardX import SummaryWriter

    with SummaryWriter(str(folder), max_queue=10_000) as writer:
        for part in ("train", "validation"):
            curves = {f"rmse_mm/{part}": pd.DataFrame(history[part]).median().to_numpy()}
            for seed, curve in zip(seeds[:_MOST_SEEDS], history[part], strict=False):
                curves[f"rmse_mm_by_seed/{part}/{seed}"] = curve
            for tag, curve in curves.items():
                for epoch in np.flatnonzero(np.isfinite(curve)):
                    writer.add_scalar(tag, float(curve[epoch]), global_step=int(epoch) + 1)
