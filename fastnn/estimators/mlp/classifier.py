"""A replacement for scikit-learn's MLPClassifier."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import ClassifierMixin
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils import Tags
from sklearn.utils.class_weight import compute_class_weight, compute_sample_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import unique_labels

from fastnn.estimators.conventions import (
    class_indices,
    relative_weights,
    with_class_weights,
    without_gaps,
)
from fastnn.estimators.mlp.base import BaseMLP, learns_incrementally
from fastnn.estimators.mlp.fitted import unchanging
from fastnn.estimators.mlp.inputs import Part
from fastnn.support.arrays import Array, TableLike
from fastnn.support.options import check_number


class MLPClassifier(ClassifierMixin, BaseMLP):
    """scikit-learn's MLPClassifier: the same parameters, methods and attributes, and a few more.

    dropout: the share of each hidden layer's units to drop, under "adam", "sgd" and "auto".
    stop_on: whether early stopping watches the validation "score" or "loss".
    max_seconds: a limit on the time of a fit.
    n_jobs: the number of threads; by default, as `fastnn.get_config()` says.
    class_weight: "balanced", or a dictionary from class to weight.
    residual: whether a hidden layer as wide as the one before it adds that one's outputs.
    layer_norm: whether each hidden layer is normalised before its activation.

    `activation` may be any of `Network`'s, or a list of them, and `solver` may be "tnc", "auto" or
    "soap". The last two choose each setting for themselves that is left at its default.
    """

    __module__ = "fastnn"
    loss = "log_loss"
    classes_: Array
    _sparse_labels = False

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] = (100,),
        activation: str | Sequence[str] = "relu",
        *,
        solver: str = "adam",
        alpha: float = 0.0001,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 0.001,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Any = None,
        tol: float = 1e-4,
        verbose: bool | int = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        max_fun: int = 15000,
        dropout: float | Sequence[float] = 0.0,
        stop_on: str = "score",
        max_seconds: float | None = None,
        n_jobs: int | None = None,
        class_weight: str | dict[Any, float] | None = None,
        residual: bool = False,
        layer_norm: bool = False,
    ) -> None:
        self._keep_parameters(locals())

    @available_if(learns_incrementally)
    def partial_fit(
        self, X: TableLike, y: TableLike, sample_weight: TableLike = None, classes: TableLike = None
    ) -> Self:
        """Train for one epoch on these rows. The first call must name all the classes."""
        if classes is None and "classes_" not in vars(self):
            raise ValueError("classes must be passed on the first call to partial_fit.")
        if self.class_weight == "balanced":
            raise ValueError(
                "class_weight='balanced' needs all the rows, which partial_fit does not see: pass "
                "a dictionary, such as compute_class_weight gives"
            )
        return self._partial_fit(X, y, sample_weight, classes)

    def decision_function(self, X: TableLike) -> Array:
        """The logits: one for each class or label, or with two classes, the second's."""
        logits = self._logits(X)
        return logits[:, 0] if logits.shape[1] == 1 else logits

    def predict(self, X: TableLike) -> Array:
        return self._predictions_from(self._logits(X))

    def predict_proba(self, X: TableLike) -> Array:
        return self._probabilities_from(self._on_rows(self.network_.predict, X))

    def predict_log_proba(self, X: TableLike) -> Array:
        probabilities = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            return np.log(probabilities, out=probabilities)

    def _logits(self, X: TableLike) -> Array:
        return self._on_rows(partial(self.network_.predict, logits=True), X)

    def _predictions_from(self, logits: Array) -> Array:
        targets = self._decide(logits, 0)
        if targets.ndim == 1:
            return self.classes_.take(targets, mode="clip")  # there may be only one class
        targets = targets.astype(int)
        return scipy.sparse.csr_matrix(targets) if self._sparse_labels else targets

    def _probabilities_from(self, outputs: Array) -> Array:
        return np.concatenate((1 - outputs, outputs), 1) if outputs.shape[1] == 1 else outputs

    @property
    def _multilabel(self) -> bool:
        return bool(self.out_activation_ == "logistic" and self.n_outputs_ > 1)

    def _decide(self, outputs: Array, threshold: float) -> Array:
        if self.out_activation_ == "softmax":
            return np.asarray(outputs.argmax(axis=1))
        return outputs > threshold if self._multilabel else outputs[:, 0] > threshold

    def _settings(self) -> tuple[Any, ...]:
        return unchanging(self.activation), self.__dict__.get("out_activation_")

    def _loss_options(self) -> dict[str, Any]:
        softmax = self.out_activation_ == "softmax"
        return {"loss": "cross_entropy" if softmax else "binary_cross_entropy"}

    def _start_outputs(self, y: Array, classes: TableLike) -> None:
        labels = y if classes is None or y.ndim == 2 else without_gaps("classes", classes)
        binarizer = LabelBinarizer().fit(labels)
        self.classes_, self._sparse_labels = binarizer.classes_, binarizer.sparse_input_
        self.n_outputs_ = 1 if binarizer.y_type_ == "binary" else len(self.classes_)
        self.out_activation_ = "softmax" if binarizer.y_type_ == "multiclass" else "logistic"

    def _check_continuation(self, y: Array, classes: TableLike, incremental: bool) -> None:
        if "classes_" not in vars(self):  # its weights were set by hand
            self._start_outputs(y, classes)
        if not self._knows(classes) and not np.array_equal(unique_labels(classes), self.classes_):
            raise ValueError(
                f"`classes={classes!r}` is not the same as on last call to partial_fit, was: "
                f"{self.classes_!r}"
            )
        if not incremental and set(found := unique_labels(y)) != set(self.classes_):
            raise ValueError(
                "warm_start can only be used where `y` has the same classes as in the previous "
                f"call to fit. Previously got {self.classes_}, `y` has {found}"
            )

    def _knows(self, classes: TableLike) -> bool:
        if isinstance(classes, np.ndarray):
            classes = classes.tolist()
        return classes is None or (type(classes) is list and classes == self.classes_.tolist())

    def _targets(self, y: Array) -> Array:
        if y.shape[1:] != ((self.n_outputs_,) if self._multilabel else ()):
            raise ValueError(f"y has shape {y.shape}, unlike the labels that the model was given")
        return y != 0 if self._multilabel else class_indices(self.classes_, y)

    def _weighted(self, part: Part, training: Part) -> Part:
        class_weight = self.class_weight
        if class_weight is None:
            return part
        self._check_class_weight()
        if class_weight == "balanced":
            if self._multilabel:
                class_weight = [_balanced(np.arange(2), label, training) for label in training.Y.T]
            else:
                class_weight = _balanced(self.classes_, training.Y, training)
        if not self._multilabel:
            weights = with_class_weights(class_weight, self.classes_, part.Y, part.weights)
        else:
            weights = compute_sample_weight(class_weight, part.Y.astype(int))
            weights = weights if part.weights is None else weights * part.weights
        return part._replace(weights=weights)

    def _check_class_weight(self) -> None:
        given: Any = self.class_weight
        if given is None or given == "balanced":
            return
        tables = given if self._multilabel else [given]
        n_tables = self.n_outputs_ if self._multilabel else 1
        is_list = isinstance(tables, (list, tuple)) and len(tables) == n_tables
        if not is_list or not all(isinstance(table, dict) for table in tables):
            raise ValueError(
                "class_weight must be 'balanced' or a dictionary from class to weight; with "
                f"several labels a row, a list with a dictionary for each. Got {given!r}"
            )
        for table in tables:
            for weight in table.values():
                check_number("each class_weight", weight)

    def _check_usable(self) -> None:
        super()._check_usable()
        self._check_class_weight()
        classes, n_outputs = self.classes_, self.n_outputs_
        if self.out_activation_ not in ("softmax", "logistic"):
            raise ValueError("out_activation_ must be 'softmax' or 'logistic'")
        allowed_shapes = [(n_outputs,)] if n_outputs > 1 else [(1,), (2,)]
        if classes.shape not in allowed_shapes or not np.array_equal(np.unique(classes), classes):
            raise ValueError(f"classes_ must be sorted, distinct and suit {n_outputs} output(s)")
        unique_labels(without_gaps("classes_", classes))  # refuses what cannot be a label
        if isinstance(self.class_weight, dict):  # refuses a class that the model does not have
            compute_class_weight(self.class_weight, classes=classes, y=classes)

    def _strata(self, targets: Array) -> Array | None:
        return targets[:, None] == 1 if self.n_outputs_ == 1 else None

    def _score(self, targets: Array, outputs: Array, weights: Array | None) -> float:
        right = (self._decide(outputs, 0.5) == targets).reshape(len(targets), -1).all(axis=1)
        return float(np.average(right, weights=weights))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _balanced(classes: Array, indices: Array, training: Part) -> dict[Any, float]:
    """For each class, the weight that makes all count alike. One that has no rows gets 1."""
    weights = relative_weights(training.weights)
    counted = slice(None) if weights is None else weights > 0
    indices = indices[counted].astype(int)
    present = np.unique(indices)
    factors = np.ones(len(classes))
    factors[present] = compute_class_weight(
        "balanced",
        classes=present,
        y=indices,
        sample_weight=None if weights is None else weights[counted],
    )
    return dict(zip(classes, factors, strict=True))
