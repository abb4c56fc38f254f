"""The rows that an MLP estimator's early stopping watches, and how it scores them."""

import copy
import math
from typing import Any

import numpy as np
from numpy.random import RandomState
from sklearn.model_selection import train_test_split

from fastnn.estimators.conventions import relative_weights
from fastnn.estimators.mlp.inputs import Part
from fastnn.model.network import Network


def split(mlp: Any, whole: Part, random: RandomState) -> tuple[Part, Part]:
    """The training rows and the validation rows, as scikit-learn draws them."""
    n_rows, strata = whole.X.shape[0], mlp._strata(whole.Y)
    if math.ceil(mlp.validation_fraction * n_rows) < 2:
        # scikit-learn names a class of one row first, where that is the deeper cause.
        if strata is not None and n_rows > 3:
            train_test_split(strata, test_size=2, stratify=strata, random_state=0)
        raise ValueError(
            f"The validation set is too small: {mlp.validation_fraction} of {n_rows} samples. "
            "Raise 'validation_fraction', use more data, or set early_stopping=False."
        )
    if mlp._split_random_state is None:
        mlp._split_random_state = copy.deepcopy(random)
    else:  # a warm start holds out the rows that the model has not been trained on
        random = copy.deepcopy(mlp._split_random_state)
    kept, held = train_test_split(
        np.arange(n_rows), random_state=random, test_size=mlp.validation_fraction, stratify=strata
    )
    return whole.take(kept), whole.take(held)


def validation_options(mlp: Any, held_out: Part) -> dict[str, Any]:
    """For `train`. Without a metric, the loss is watched."""
    options: dict[str, Any] = {"validation": tuple(held_out)}
    if mlp.stop_on == "score" and mlp._has_score(held_out):
        weights = relative_weights(held_out.weights)
        options["metric"] = lambda targets, outputs: mlp._score(targets, outputs, weights)
    return options


def score_now(network: Network, held_out: Part, options: dict[str, Any]) -> float:
    """What a warm start has to beat. An earlier fit's best score may be of other rows."""
    X, Y, weights = held_out
    loss = network.loss_and_grad(X, Y, sample_weight=weights)[0]  # which also checks the rows
    return float(options["metric"](Y, network.predict(X))) if "metric" in options else -loss
