"""What `explain` returns, in the units of the predictions."""

from dataclasses import dataclass

import numpy as np

from fastnn.estimators.tabular.attribution import Attribution
from fastnn.estimators.tabular.targets import TargetScale
from fastnn.support.arrays import Array


@dataclass(frozen=True, eq=False)
class Explanation:
    """`base_values + values.sum(axis=1)` is what `predict` or `predict_proba` gives."""

    values: Array  # (n_rows, n_columns, ...): each column's share of each prediction
    base_values: Array  # (n_rows, ...): the prediction for an average row
    feature_names: list[str]  # (n_columns,), in the order of training
    classes: Array | None = None  # (n_classes,): of a classifier, along the last axis


def in_target_units(attribution: Attribution, scale: TargetScale) -> tuple[Array, Array]:
    """The shares (n_rows, n_columns, n_outputs) and the base values (n_rows, n_outputs).

    The scale may bend, and cuts off at zero. So a row's shares are multiplied by its slope between
    the baseline and that row. This is DeepLIFT's rescale rule (Shrikumar et al., 2017).
    """
    shares, baseline, outputs = attribution
    base = scale.to_predictions(baseline)
    moves = outputs - baseline
    moves[np.abs(moves) < 1e-9] = 1e-9  # shares that cancel take the slope at the baseline
    slopes = (scale.to_predictions(baseline + moves) - base) / moves
    return shares * slopes[:, None], np.tile(base, (len(outputs), 1))
