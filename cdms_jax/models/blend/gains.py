"""What events' waveforms say of the channels' gains.

A gain adds to one feature, the logarithm of its channel's height. What a move of the event could explain as well is
no evidence, and so is taken out.
"""

import numpy as np
from jaxtyping import Float

from cdms_jax.models.base import GainEvidence, Params
from cdms_jax.models.blend.posterior import Map
from cdms_jax.models.blend.reading import noise_of
from cdms_jax.models.blend.shapes import shapes_of

_FEWEST_EVENTS = 10
_FOREIGN = 2.0  # events whose χ² is beyond so many times the median have no say


def evidence(
    params: Params, x: Float[np.ndarray, "event feature"], position: Float[np.ndarray, "event target"]
) -> GainEvidence | None:
    """Of events that have all the live channels, and lie at about these positions."""
    if len(x) < _FEWEST_EVENTS:
        return None
    chart = Map(**params["chart"])
    axes = params["axes"]
    templates = params["columns"].shape[1]
    shapes = shapes_of(np.nan_to_num(x[:, params["columns"]]), params["height_noise"])
    _, precision = noise_of(params, shapes[..., 0])
    weight = np.sqrt(precision)[:, None]
    node = (((position[:, None] - chart.nodes) / chart.cell) ** 2).sum(axis=2).argmin(axis=1)

    residual = weight * ((shapes.reshape(len(x), -1) - params["centre"] - chart.curve[node]) @ axes)[:, None]
    of_gains = weight * axes[::templates]  # (event, channel, axis)
    of_moves = np.linalg.qr((weight * (chart.slope @ axes).swapaxes(0, 1)[node]).mT).Q
    residual, of_gains = (part - part @ of_moves @ of_moves.mT for part in (residual, of_gains))

    misfit = (residual**2).sum(axis=(1, 2))
    usual = misfit <= _FOREIGN * np.median(misfit)
    score = (of_gains * residual).sum(axis=2)[usual].mean(axis=0)
    information = (of_gains @ of_gains.mT)[usual].mean(axis=0)
    of_offsets = ((weight * of_gains)[usual] ** 2).sum() / (of_gains[usual] ** 2).sum()
    return GainEvidence(params["columns"], score, information, float(of_offsets + (1 - of_offsets) / usual.sum()))
