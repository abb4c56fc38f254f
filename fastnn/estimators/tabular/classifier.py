"""Classification of raw tables."""

import time
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets

from fastnn.estimators.conventions import using_jobs, with_class_weights
from fastnn.estimators.tabular.base import BaseTabular, read_targets
from fastnn.estimators.tabular.frames import distinct, read_columns
from fastnn.spec.losses import softmax
from fastnn.support.arrays import Array, TableLike

MAX_GUIDING_CLASSES = 32  # the commonest, which guide the encoding of the columns


def _indicators(indices: Array) -> Array:
    commonest = np.argsort(-np.bincount(indices), kind="stable")[:MAX_GUIDING_CLASSES]
    matrix: Array = indices[:, None] == commonest[: 1 if len(commonest) == 2 else None]
    return matrix


class TabularClassifier(ClassifierMixin, BaseTabular):
    """An ensemble of networks for a pandas or polars frame, or an array, as it comes.

    class_weight: "balanced", or a dictionary from class to weight.
    max_seconds: shortens training to fit this time.
    n_jobs: the number of threads; by default, as `fastnn.get_config()` says.
    """

    SAVED_ATTRIBUTES = (*BaseTabular.SAVED_ATTRIBUTES, "classes_")

    def __init__(
        self,
        *,
        class_weight: str | dict[Any, float] | None = None,
        max_seconds: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool | int = False,
    ) -> None:
        self.class_weight = class_weight
        self.max_seconds = max_seconds
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: TableLike, y: TableLike, sample_weight: TableLike = None) -> Self:
        started, table = time.monotonic(), read_columns(X)
        y, weights = read_targets(self, table, y, sample_weight)
        found, places = distinct(y)  # sorting all the rows' text would be slow
        labels = np.array(found, y.dtype)
        check_classification_targets(labels.repeat(3))  # once each, they would look like amounts
        classes, ranks = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"y has only 1 class, {classes.tolist()[0]!r}: at least 2 are needed")
        indices = ranks[places]
        weights = with_class_weights(self.class_weight, classes, indices, weights)
        head = _indicators, len(classes), {"loss": "cross_entropy"}
        with using_jobs(self.n_jobs):
            self._fit(X, table, indices, weights, head, started)
        self.classes_ = classes
        return self

    def predict_proba(self, X: TableLike) -> Array:
        return self._average(X, softmax)

    def predict(self, X: TableLike) -> Array:
        likeliest = self.predict_proba(X).argmax(axis=1)
        labels: Array = self.classes_[likeliest]
        return labels
