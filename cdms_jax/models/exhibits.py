"""What a model can tell the report about itself. These are plain values, and the report draws them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Real


class Listing(NamedTuple):
    """A table."""

    caption: str
    columns: dict[str, Any]  # each column's values, under its heading


class Bars(NamedTuple):
    """A bar for each label: the seeds' median, and their central 68 %."""

    name: str  # of the figure's file
    caption: str
    labels: Sequence[str]
    heights: Float[np.ndarray, "seed label"]
    y_label: str


class Curves(NamedTuple):
    """Lines over one axis: the seeds' median, and their central 68 %. NaN marks a point that a seed lacks."""

    name: str
    caption: str
    x: Real[np.ndarray, " point"]
    lines: dict[str, Float[np.ndarray, "seed point"]]
    x_label: str
    y_label: str
    logarithmic: bool = False


type Exhibit = str | Listing | Bars | Curves
