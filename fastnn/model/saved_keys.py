"""The keys of model files and pickles: all of format version 2, and nothing else.

These names belong to the format. They stay as they are when a Python attribute, class or module is
renamed. A change here needs a new `VERSION`, a migration in the model's `_upgraded`, and files of
that version in tests/models. Saving and loading hold every state to these declarations.
"""

from typing import Any, NotRequired, TypedDict

import numpy as np
from numpy.random import RandomState

VERSION = 2
# The public classes that a file can hold.
MODEL_TYPES = ("Network", "MLPClassifier", "MLPRegressor", "TabularClassifier", "TabularRegressor")


# Networks


class OptimizerKeys(TypedDict):
    solver: str
    seed: int
    n_steps: int
    n_epochs: int
    velocity: np.ndarray | None  # (n_params,)
    variance: np.ndarray | None  # (n_params,)
    split_seed: int | None  # chose the validation rows


class NetworkKeys(TypedDict):
    sizes: tuple[int, ...]
    activations: tuple[str, ...]  # one for each hidden layer
    loss: str
    huber_delta: float
    quantiles: tuple[float, ...]  # one for each output, or none
    residual: bool
    layer_norm: bool
    params: np.ndarray  # (n_params,), float32 or float64
    drawn: bool  # params are still the random start
    optimizer: OptimizerKeys | None


# All estimators


class EstimatorKeys(TypedDict):
    parameters: dict[str, Any]  # of the constructor; one that is absent takes its default
    fitted: dict[str, Any] | None  # as declared below. Only a pickle may hold None


# MLP estimators


class MLPKeys(TypedDict):
    """scikit-learn's fitted attributes, then what `partial_fit` carries from call to call."""

    coefs: list[np.ndarray]  # each (n_in, n_out)
    intercepts: list[np.ndarray]  # each (n_out,)
    gains: NotRequired[list[np.ndarray]]  # each (n_units,), with layer normalisation
    shifts: NotRequired[list[np.ndarray]]  # likewise
    residual: NotRequired[bool]
    classes: NotRequired[np.ndarray]  # (n_classes,)
    n_features: NotRequired[int]
    feature_names: NotRequired[np.ndarray]  # (n_features,)
    n_layers: NotRequired[int]
    n_outputs: NotRequired[int]
    output_activation: NotRequired[str]
    n_iter: NotRequired[int]
    n_rows_trained: NotRequired[int]
    loss: NotRequired[float]
    loss_curve: NotRequired[list[float]]
    best_loss: NotRequired[float | None]
    validation_scores: NotRequired[list[float] | None]
    best_validation_score: NotRequired[float | None]
    optimizer: NotRequired[OptimizerKeys | None]
    n_stalled_epochs: NotRequired[int]
    rate_factor: NotRequired[float]
    weight_seen: NotRequired[tuple[float, int]]  # the rows' mean weight, and their number
    split_random_state: NotRequired[RandomState]  # that drew the validation rows
    sparse_labels: NotRequired[bool]


# Tabular estimators
