"""From a training's outcome to its predictor, and to the predictions that its run folder keeps."""

import jax
import numpy as np
import pandas as pd

from cdms_jax.evaluation import splits
from cdms_jax.evaluation.dataset import Dataset
from cdms_jax.evaluation.training import Outcome
from cdms_jax.flags import Flag
from cdms_jax.inference.likeness import fit_likeness
from cdms_jax.inference.predictor import Predictor
from cdms_jax.inference.region import region_round
from cdms_jax.inference.rows import is_placed, prediction_rows
from cdms_jax.models.base import Model
from cdms_jax.table.record import Record


def predictor_of(dataset: Dataset, outcome: Outcome, model: Model, record: Record) -> Predictor:
    return Predictor(
        model=model,
        names=dataset.names,
        reference=dataset.reference,
        targets=dataset.targets,
        params=outcome.fit.params,
        sigma_scale=outcome.sigma_scale,
        likeness=fit_likeness(dataset, np.flatnonzero(splits.at(dataset, outcome.seen)), outcome.estimate),
        record=record,
    )


def predictions_of(labels: pd.DataFrame, dataset: Dataset, outcome: Outcome) -> pd.DataFrame:
    """Every row of the table. `split` says whether the fit behind a prediction had seen its position."""

    def in_every_row(values: np.ndarray, fill: object = np.nan) -> np.ndarray:
        result = np.full((len(labels), *values.shape[1:]), fill, values.dtype)
        result[dataset.usable] = values
        return result

    held = splits.at(dataset, frozenset().union(*outcome.folds))
    derived = {name: in_every_row(values) for name, values in zip(dataset.targets, dataset.y.T, strict=True)}
    extra = {name: values for name, values in derived.items() if name not in labels}
    extra["split"] = in_every_row(np.array(["learning", "held_out"], object)[held.astype(int)], "left_out")
    estimate = jax.tree.map(in_every_row, outcome.estimate)
    marks = dataset.marks.take(slice(None))
    marks.add_if_clean(~is_placed(estimate), Flag.UNLIKE_TRAINING)
    placed = marks.clean
    region = region_round(dataset.positions)
    marks.add(placed & region.is_far_outside(estimate.position), Flag.OUTSIDE_SCAN)
    return prediction_rows(labels.assign(**extra), dataset.targets, estimate, placed, marks, region)
