"""What the two tabular estimators share."""

import math
import threading
import time
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_array, check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from fastnn.estimators.conventions import using_jobs
from fastnn.estimators.tabular.encoder import Encoder
from fastnn.estimators.tabular.ensemble import affordable_rows, train_ensemble
from fastnn.estimators.tabular.frames import (
    RawColumn,
    distinct,
    is_frame,
    is_missing,
    read_columns,
    rows_of,
)
from fastnn.estimators.tabular.recipe import Recipe
from fastnn.estimators.tabular.stages import Task
from fastnn.support.arrays import Array, TableLike
from fastnn.support.inputs import as_weights, check_total_weight
from fastnn.support.options import check_number

MIN_ROWS_TO_HOLD_OUT = 24
TRAINING_SHARE = 0.9  # of the time left after encoding; the blend takes the rest


def read_targets(
    estimator: object, table: list[RawColumn], y: TableLike, sample_weight: TableLike
) -> tuple[Array, Array | None]:
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None"
        )
    y = column_or_1d(y.to_numpy() if hasattr(y, "to_numpy") else y, warn=True)
    if y.dtype == object:
        others = [label for label in distinct(y)[0] if not isinstance(label, str)]
        if any(map(is_missing, others)):
            raise ValueError("y has missing values (None or NaN): drop those rows")
        if others and any(isinstance(label, str) for label in y):
            raise ValueError(f"y mixes text with other values, such as {others[0]!r}")
        y = y if isinstance(y[0], str) else np.array(y.tolist())
    y = check_array(y, dtype=None, ensure_2d=False, input_name="y")
    if len(y) != len(table[0].values):
        raise ValueError(f"X has {len(table[0].values)} rows, but y has {len(y)}")
    if sample_weight is None:
        return y, None
    return y, as_weights(sample_weight, len(y), np.dtype(np.float64))


class BaseTabular(BaseEstimator):
    SAVED_ATTRIBUTES: ClassVar[tuple[str, ...]] = (
        "n_features_in_",
        "feature_names_in_",
        "encoder_",
        "networks_",
    )
    recipe = Recipe()
    max_seconds: float | None
    n_jobs: int | None
    random_state: Any
    verbose: bool | int

    def _fit(
        self,
        X: TableLike,
        table: list[RawColumn],
        Y: Array,
        weights: Array | None,
        head: tuple[Callable[[Array], Array], int, dict[str, Any]],
        started: float,
    ) -> None:
        """`head` is a function from Y to a matrix of it, the number of outputs, and their loss."""
        as_matrix, n_outputs, loss_options = head
        limit = math.inf if self.max_seconds is None else self.max_seconds
        deadline = started + check_number("max_seconds", limit, "(0, inf]")
        random = check_random_state(self.random_state)
        if weights is not None:
            kept = np.flatnonzero(weights)
            table = rows_of(table, kept)
            Y, weights = Y[kept], weights[kept] / check_total_weight(weights.max())
        targets = as_matrix(Y)
        targets = (targets - targets.mean(axis=0)) / (np.sqrt(targets.var(axis=0).sum()) or 1)
        encoder = Encoder.fit(table, targets, self.recipe)
        n_rows = affordable_rows(self.recipe, len(encoder.groups), deadline - time.monotonic())
        if n_rows < len(Y):
            kept = random.permutation(len(Y))[: int(n_rows)]
            table, Y, targets = rows_of(table, kept), Y[kept], targets[kept]
            weights = None if weights is None else weights[kept]
        folds = self._folds(Y, random)
        inputs = encoder.training_inputs(table, targets, folds)
        centre = inputs.mean(axis=0, dtype=np.float64).astype(np.float32)
        inputs -= centre

        cancelled, total = threading.Event(), self.recipe.n_trained_folds
        bar = tqdm(
            desc=type(self).__name__,
            total=total,
            bar_format="{l_bar}{bar}| {elapsed}<{remaining}",
            disable=not self.verbose,
        )

        def after_epoch(share: float) -> bool:
            bar.update(min(share, total - bar.n))
            return cancelled.is_set()

        task = Task(
            inputs, encoder.groups, Y, weights, n_outputs, loss_options, self.recipe, after_epoch
        )
        seconds = max(TRAINING_SHARE * (deadline - time.monotonic()), 1e-3)
        try:
            ensemble = train_ensemble(task, folds, random.randint(2**30), seconds)
        finally:
            cancelled.set()
            bar.close()
        for network in (network for networks in ensemble for network in networks):
            network.biases[0][:] -= np.einsum("i,ij->j", centre, network.weights[0], dtype=float)
            encoder.adapt(network.weights[0])

        self.encoder_, self.networks_, self.n_features_in_ = encoder, ensemble, len(table)
        self.__dict__.pop("feature_names_in_", None)
        if is_frame(X):
            self.feature_names_in_ = np.array([column.name for column in table], object)

    def _folds(self, Y: Array, random: Any) -> Array:
        """Each row's fold, dealt out in the order of Y so that the folds are alike."""
        folds = np.full(len(Y), -1)
        if len(Y) >= MIN_ROWS_TO_HOLD_OUT:
            shuffled, count = random.permutation(len(Y)), self.recipe.n_folds
            turns = random.random_sample((-(-len(Y) // count), count)).argsort(axis=1).ravel()
            folds[shuffled[np.argsort(Y[shuffled], kind="stable")]] = turns[: len(Y)]
        return folds

    def _matched(self, X: TableLike) -> list[RawColumn]:
        """X's columns in the order of training: by name between frames, or else by position."""
        if is_frame(X) and hasattr(self, "feature_names_in_"):
            return read_columns(X, self.feature_names_in_.tolist())
        if len(table := read_columns(X)) != self.n_features_in_:
            raise ValueError(
                f"X has {len(table)} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return table

    def _average(self, X: TableLike, link: Callable[[Array], Array]) -> Array:
        """The mean over the folds of `link` of their logits."""
        check_is_fitted(self)
        table = self._matched(X)
        result = np.zeros((len(table[0].values), self.networks_[0][0].sizes[-1]))
        with using_jobs(self.n_jobs):
            for rows, inputs in self.encoder_.tiles(table):
                for networks in self.networks_:
                    logits = [network.predict(inputs, logits=True) for network in networks]
                    result[rows] += link(np.array(logits, np.float64).sum(axis=0))
        return result / len(self.networks_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags
