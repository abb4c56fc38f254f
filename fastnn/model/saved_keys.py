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


class StepperKeys(TypedDict):
    """Only in pickles: the constructor's arguments. The optimiser's state is the network's."""

    net: Any  # the Network itself, so that one pickled beside the stepper stays the one it trains
    solver: str
    options: dict[str, Any]


class PredictorKeys(TypedDict):
    """Only pickles hold these."""

    type: str  # "Network", "MLPClassifier" or "MLPRegressor"
    model: Any  # that class's state
    matmul: str


# All estimators


class EstimatorKeys(TypedDict):
    parameters: dict[str, Any]  # all of the constructor's
    fitted: dict[str, Any] | None  # as declared below. Only a pickle may hold None


# In a version 1 file these parameters are absent, and take their defaults.
NEW_PARAMETERS = {
    "MLPClassifier": ("residual", "layer_norm"),
    "MLPRegressor": ("residual", "layer_norm"),
    "TabularClassifier": ("column_types", "effort"),
    "TabularRegressor": ("column_types", "effort", "loss"),
}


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


class NumberFormatKeys(TypedDict):
    decimal_mark: str
    thousands_mark: str
    unit: str
    only_thousands: bool


class DateFormatKeys(TypedDict):
    order: str
    separator: str
    zone: str
    offsets: tuple[float, ...]  # from UTC, in seconds


class LabelKeys(TypedDict):
    text: np.ndarray  # uint8: all the labels end to end, in UTF-8
    lengths: np.ndarray  # (n_labels,), in characters
    means: np.ndarray  # (n_labels + 1, n_means)


class ColumnKeys(TypedDict):
    name: str
    kind: str  # "number", "code", "date", "clock", "category" or "ignore"
    number: NotRequired[NumberFormatKeys]
    date: NotRequired[DateFormatKeys]
    periods: NotRequired[tuple[float, ...]]  # in seconds
    labels: NotRequired[LabelKeys]
    reason: NotRequired[str]  # why it is ignored
    version_1: NotRequired[bool]  # it came from such a file, and reads values as that did
    words_are_gaps: NotRequired[bool]  # of such a column of numbers


class EncodingKeys(TypedDict):
    """Each is (n_features,), but for the knots. spec/encoding.py says what they mean."""

    is_number: np.ndarray
    n_flags: np.ndarray
    medians: np.ndarray
    spreads: np.ndarray
    bends: np.ndarray
    flags_gaps: np.ndarray
    n_knots: np.ndarray
    knots: np.ndarray


class TabularModelKeys(TypedDict):
    columns: list[ColumnKeys]
    named: bool
    encoding: EncodingKeys
    folds: list[list[NetworkKeys]]
    input_means: np.ndarray  # (n_inputs,)
    importances: np.ndarray | None  # (n_columns,)


class TargetKeys(TypedDict):
    """Each is (n_outputs,)."""

    shifts: np.ndarray
    scales: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    centres: np.ndarray | None
    widths: np.ndarray | None


class TabularClassifierKeys(TypedDict):
    model: TabularModelKeys
    classes: np.ndarray  # (n_outputs,)


class TabularRegressorKeys(TypedDict):
    model: TabularModelKeys
    target: TargetKeys
    output_shape: tuple[int, ...]  # of one row's prediction
