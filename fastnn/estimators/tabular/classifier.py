"""Classification of raw tables."""

import time
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets

from fastnn.estimators.conventions import class_indices, with_class_weights
from fastnn.estimators.tabular import saved_state
from fastnn.estimators.tabular.base import BaseTabular
from fastnn.estimators.tabular.explanation import Explanation
from fastnn.estimators.tabular.reading.frames import Table
from fastnn.estimators.tabular.reading.values import distinct
from fastnn.estimators.tabular.targets import Targets
from fastnn.estimators.tabular.task import Examples
from fastnn.model.saved_keys import TabularClassifierKeys
from fastnn.support.arrays import Array, TableLike
from fastnn.support.inputs import check_total_weight


class TabularClassifier(ClassifierMixin, BaseTabular):
    """An ensemble of networks for a frame, an array or a list of dictionaries, as it comes.

    y is one column of classes, or several columns of 0 and 1.

    class_weight: "balanced", or a dictionary from class to weight.
    column_types: by name, how to read a column, such as "category"; see `columns_`.
    effort: multiplies the arithmetic of training, which buys accuracy with time.
    max_seconds: shortens training to fit this time.
    n_jobs: the number of threads; by default, as `fastnn.get_config()` says.
    """

    __module__ = "fastnn"
    _FITTED_KEYS = TabularClassifierKeys
    _FITTED_ATTRIBUTES = (*BaseTabular._FITTED_ATTRIBUTES, "classes_")

    def __init__(
        self,
        *,
        class_weight: str | dict[Any, float] | None = None,
        column_types: dict[Any, str] | None = None,
        effort: float = 1,
        max_seconds: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool | int = False,
    ) -> None:
        self.class_weight = class_weight
        self.column_types = column_types
        self.effort = effort
        self.max_seconds = max_seconds
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: TableLike,
        y: TableLike,
        sample_weight: TableLike = None,
        *,
        groups: TableLike = None,
        X_val: TableLike = None,
        y_val: TableLike = None,
        sample_weight_val: TableLike = None,
    ) -> Self:
        """Rows with the same value in `groups` are held out together.

        With `X_val` and `y_val`, those rows calibrate the model, and all of X trains it.
        """
        started = time.monotonic()
        table, y, weights = self._read_rows(X, y, sample_weight)
        if y.ndim == 2:
            classes, targets = np.arange(y.shape[1]), self._as_flags(y, y.shape[1])
        else:
            classes, indices = _find_classes(y)
            class_weights = self._class_weights(classes, indices, weights)
            targets = Targets(indices, len(classes), "cross_entropy", (), class_weights)
        validation = None
        if any(given is not None for given in (X_val, y_val, sample_weight_val)):
            table_val, y_val, weights_val = self._read_rows(X_val, y_val, sample_weight_val, "_val")
            validation = _examples(table_val, self._like(targets, classes, y_val), weights_val)
        self._adopt(
            self._fit_model(_examples(table, targets, weights), validation, groups, started)
        )
        self.classes_ = classes
        return self

    def _class_weights(self, classes: Array, indices: Array, weights: Array | None) -> Array | None:
        """(n_classes,). They stay apart from the rows' weights, which may be counts."""
        if self.class_weight is None:
            return None
        weighted = np.bincount(
            indices, with_class_weights(self.class_weight, classes, indices, weights)
        )
        totals = np.bincount(indices, weights)
        return np.asarray(weighted / np.where(totals > 0, totals, 1))

    def _as_flags(self, y: Array, n_labels: int) -> Targets:
        if y.shape[1:] != (n_labels,) or y.dtype.kind not in "biuf" or not np.isin(y, (0, 1)).all():
            raise ValueError(
                f"several targets must be {n_labels} columns of 0 and 1. For several columns of "
                "classes, use scikit-learn's MultiOutputClassifier"
            )
        if self.class_weight is not None:
            raise ValueError("class_weight needs one column of classes, but y has several")
        return Targets(np.ascontiguousarray(y, np.float32), n_labels, "binary_cross_entropy")

    def _like(self, targets: Targets, classes: Array, y_val: Array) -> Targets:
        if not targets.labelled:
            return self._as_flags(y_val, len(classes))
        if y_val.ndim != 1:
            raise ValueError(f"y has one column, but y_val has shape {y_val.shape}")
        try:
            indices = class_indices(classes, y_val)
        except ValueError as error:
            raise ValueError(f"y_val has a class that y lacks: {error}") from None
        return Targets(indices, len(classes), targets.loss, (), targets.class_weights)

    def predict_proba(self, X: TableLike) -> Array:
        """(n_rows, n_classes), or with several targets the probability of a 1 in each."""
        return self._outputs(X)

    def predict(self, X: TableLike) -> Array:
        probabilities = self._outputs(X)
        if self.model_.link.name == "sigmoid":
            return (probabilities > 0.5).astype(np.int64)
        labels: Array = self.classes_[probabilities.argmax(axis=1)]
        return labels

    def explain(self, X: TableLike) -> Explanation:
        """Each column's share of `predict_proba`: `values` is (n_rows, n_columns, n_classes)."""
        shares, baseline, _ = self._attribution(X)
        base_values = np.tile(baseline, (len(shares), 1))
        return Explanation(shares, base_values, list(self.columns_), self.classes_)

    def _onnx_bytes(self) -> bytes:
        from fastnn.estimators.tabular.onnx.graph import classifier_bytes

        return classifier_bytes(self._model(), self.classes_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _fitted_state(self) -> TabularClassifierKeys | None:
        if "model_" not in vars(self):
            return None
        return {"model": saved_state.model_state(self.model_), "classes": self.classes_}

    def _restore_fitted(self, fitted: TabularClassifierKeys) -> None:
        super()._restore_fitted(fitted)
        self.classes_ = fitted["classes"]

    def _check_usable(self) -> None:
        super()._check_usable()
        if self.classes_.shape != (self.model_.n_outputs,):
            raise ValueError(f"{self.model_.n_outputs} outputs do not suit the classes")
        if self.model_.link.name not in ("softmax", "sigmoid"):
            raise ValueError("its networks give no probabilities")


def _find_classes(y: Array) -> tuple[Array, Array]:
    """The classes in order, and each row's place among them."""
    found, places = distinct(y)  # sorting all the rows' text would be slow
    labels = np.array(found, y.dtype)
    check_classification_targets(labels.repeat(3))  # once each, they would look like amounts
    classes, ranks = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"y has only 1 class, {classes.tolist()[0]!r}: at least 2 are needed")
    return classes, ranks[places]


def _examples(table: Table, targets: Targets, weights: Array | None) -> Examples:
    """A class of weight 0 takes its rows with it."""
    if targets.class_weights is not None and not targets.class_weights.all():
        weights = (targets.class_weights[targets.Y] > 0) * (1.0 if weights is None else weights)
        check_total_weight(weights.max())
    return Examples(table, targets, weights)
