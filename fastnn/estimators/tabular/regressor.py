"""Regression on raw tables."""

import time
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import d2_pinball_score

from fastnn.estimators.conventions import using_jobs
from fastnn.estimators.tabular.base import BaseTabular, read_targets
from fastnn.estimators.tabular.frames import read_columns
from fastnn.support.arrays import Array, TableLike
from fastnn.support.inputs import as_numbers, check_total_weight
from fastnn.support.options import check_number


class TabularRegressor(RegressorMixin, BaseTabular):
    """An ensemble of networks for a pandas or polars frame, or an array, as it comes.

    quantiles: one level or several, between 0 and 1, to predict in place of the mean.
    max_seconds: shortens training to fit this time.
    n_jobs: the number of threads; by default, as `fastnn.get_config()` says.
    """

    SAVED_ATTRIBUTES = (*BaseTabular.SAVED_ATTRIBUTES, "target_mean_", "target_scale_")

    def __init__(
        self,
        *,
        quantiles: float | Sequence[float] | None = None,
        max_seconds: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool | int = False,
    ) -> None:
        self.quantiles = quantiles
        self.max_seconds = max_seconds
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: TableLike, y: TableLike, sample_weight: TableLike = None) -> Self:
        started, table = time.monotonic(), read_columns(X)
        y, weights = read_targets(self, table, y, sample_weight)
        y = as_numbers("y", y).astype(np.float64)
        n_outputs, loss = 1, dict[str, Any](loss="squared_error")
        if self.quantiles is not None:
            given = np.ravel(self.quantiles).tolist() or [None]
            levels = [check_number("each of the quantiles", level, "(0, 1)") for level in given]
            n_outputs, loss = len(levels), {"loss": "quantile", "quantile": levels}
        if weights is not None:
            check_total_weight(weights.sum())
            y = np.where(weights > 0, y, 0)
        unit = np.abs(y).max() or 1.0  # so that no square overflows
        mean = np.average(y / unit, weights=weights)
        scale = np.sqrt(np.average((y / unit - mean) ** 2, weights=weights))
        scaled = ((y / unit - mean) / (scale or 1)).astype(np.float32)
        with using_jobs(self.n_jobs):
            self._fit(X, table, scaled, weights, (lambda Y: Y[:, None], n_outputs, loss), started)
        self.target_mean_, self.target_scale_ = float(unit * mean), float(unit * scale)
        return self

    def predict(self, X: TableLike) -> Array:
        """The mean, or the quantile; for a list of them, columns that never cross."""
        outputs = self._average(X, lambda logits: logits) * self.target_scale_ + self.target_mean_
        if levels := self.networks_[0][0].architecture.quantiles:
            outputs[:, np.argsort(levels)] = np.sort(outputs, axis=1)
        return outputs if np.iterable(self.quantiles) or len(levels) > 1 else outputs[:, 0]

    def score(self, X: TableLike, y: TableLike, sample_weight: TableLike = None) -> float:
        """R², or with quantiles the mean of their D², the share of the pinball loss explained."""
        if self.quantiles is None:
            return float(super().score(X, y, sample_weight))
        columns = self.predict(X).reshape(len(y), -1).T
        scores = [
            d2_pinball_score(y, column, sample_weight=sample_weight, alpha=level)
            for column, level in zip(columns, np.ravel(self.quantiles), strict=True)
        ]
        return float(np.mean(scores))
