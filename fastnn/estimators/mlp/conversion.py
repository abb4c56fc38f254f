"""Copies a fitted MLP between scikit-learn's classes and ours."""

import copy
import math
from typing import Any

import numpy as np
from sklearn import neural_network
from sklearn.base import is_classifier
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils.validation import check_is_fitted

from fastnn.estimators.mlp.history import empty_history
from fastnn.estimators.mlp.parameters import FULL_BATCH_SOLVERS, STOCHASTIC_SOLVERS
from fastnn.io.export import require_plain

SHARED_ATTRIBUTES = (
    "coefs_",
    "intercepts_",
    "classes_",
    "n_features_in_",
    "feature_names_in_",
    "n_layers_",
    "n_outputs_",
    "out_activation_",
    "n_iter_",
    "t_",
    "loss_",
    "loss_curve_",
    "best_loss_",
    "validation_scores_",
    "best_validation_score_",
)
THEIR_ACTIVATIONS = {"identity": "identity", "sigmoid": "logistic", "tanh": "tanh", "relu": "relu"}


def _their_class(ours: Any) -> Any:
    return neural_network.MLPClassifier if is_classifier(ours) else neural_network.MLPRegressor


def _copy_model(source: Any, target: Any) -> None:
    check_is_fitted(source)
    names = source.get_params().keys() & target.get_params().keys()
    vars(target).update(empty_history())
    for name in (*names, *SHARED_ATTRIBUTES):
        if hasattr(source, name):
            setattr(target, name, copy.deepcopy(getattr(source, name)))


def from_sklearn(our_class: Any, theirs: Any) -> Any:
    ours = our_class()
    if not isinstance(theirs, _their_class(ours)):
        raise TypeError(
            f"expected scikit-learn's {_their_class(ours).__name__}, got {type(theirs).__name__}"
        )
    _copy_model(theirs, ours)
    if is_classifier(ours) and hasattr(theirs, "_label_binarizer"):
        ours._sparse_labels = theirs._label_binarizer.sparse_input_
    return ours


def to_sklearn(ours: Any) -> Any:
    activations = set(ours.network_.activations) or {"relu"}
    if len(activations) > 1 or not activations <= THEIR_ACTIVATIONS.keys():
        raise ValueError(f"scikit-learn's MLP cannot have the activation {ours.activation!r}")
    require_plain(ours.network_, "scikit-learn's MLP")
    theirs = _their_class(ours)()
    _copy_model(ours, theirs)
    theirs.activation = THEIR_ACTIVATIONS[activations.pop()]
    # What it lacks here changes no prediction, only how it would go on training.
    if theirs.solver not in STOCHASTIC_SOLVERS:
        theirs.solver = "lbfgs" if theirs.solver in FULL_BATCH_SOLVERS else "adam"
    if not is_classifier(ours):
        theirs.loss = "poisson" if ours.network_.loss == "poisson" else "squared_error"
    # It has no public way to be given a model, and needs these to predict and to go on training.
    theirs._no_improvement_count = 0
    if theirs.early_stopping:
        theirs.validation_scores_ = theirs.validation_scores_ or []
        if theirs.best_validation_score_ is None:
            theirs.best_validation_score_ = -math.inf
    elif theirs.best_loss_ is None:  # ours stopped on X_val
        theirs.best_loss_ = min(theirs.loss_curve_, default=math.inf)
    theirs._best_coefs, theirs._best_intercepts = copy.deepcopy((ours.coefs_, ours.intercepts_))
    if is_classifier(ours):
        labels = np.eye(ours.n_outputs_, dtype=int) if ours._multilabel else ours.classes_
        theirs._label_binarizer = LabelBinarizer().fit(labels)
        theirs._label_binarizer.sparse_input_ = ours._sparse_labels
    return theirs
