"""Regression on raw tables."""

import time
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import d2_pinball_score
from sklearn.utils import Tags

from fastnn.estimators.tabular import saved_state
from fastnn.estimators.tabular.base import BaseTabular
from fastnn.estimators.tabular.explanation import Explanation, in_target_units
from fastnn.estimators.tabular.targets import Targets, TargetScale
from fastnn.estimators.tabular.task import Examples
from fastnn.model.saved_keys import TabularRegressorKeys
from fastnn.support.arrays import Array, TableLike
from fastnn.support.inputs import as_numbers
from fastnn.support.options import check_choice, check_number


class TabularRegressor(RegressorMixin, BaseTabular):
    """An ensemble of networks for a frame, an array or a list of dictionaries, as it comes.

    y is one column of numbers, or several.

    loss: "squared_error", or "poisson" for counts and other amounts that are never negative.
    quantiles: one level or several, between 0 and 1, to predict in place of the mean.
    column_types: by name, how to read a column, such as "category"; see `columns_`.
    effort: multiplies the arithmetic of training, which buys accuracy with time.
    max_seconds: shortens training to fit this time.
    n_jobs: the number of threads; by default, as `fastnn.get_config()` says.
    """

    __module__ = "fastnn"
    _FITTED_KEYS = TabularRegressorKeys
    _FITTED_ATTRIBUTES = (*BaseTabular._FITTED_ATTRIBUTES, "target_scale_", "output_shape_")

    def __init__(
        self,
        *,
        loss: str = "squared_error",
        quantiles: float | Sequence[float] | None = None,
        column_types: dict[Any, str] | None = None,
        effort: float = 1,
        max_seconds: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool | int = False,
    ) -> None:
        self.loss = loss
        self.quantiles = quantiles
        self.column_types = column_types
        self.effort = effort
        self.max_seconds = max_seconds
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _checked_loss(self) -> tuple[str, tuple[float, ...]]:
        """The networks' loss, and the quantiles' levels."""
        loss = check_choice("loss", self.loss, ("squared_error", "poisson"))
        if self.quantiles is None:
            return loss, ()
        if loss == "poisson":
            raise ValueError('loss="poisson" predicts the mean, so it cannot go with quantiles')
        given = np.ravel(self.quantiles).tolist() or [None]
        return "quantile", tuple(check_number("each of the quantiles", q, "(0, 1)") for q in given)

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
        loss, levels = self._checked_loss()
        table, y, weights = self._read_rows(X, y, sample_weight)
        columns = _one_for_each_output("y", y, loss, levels)
        if weights is None:
            scale = TargetScale.fit(columns, np.ones(len(y)), loss)
        else:
            scale = TargetScale.fit(
                columns[weights > 0], weights[weights > 0] / weights.max(), loss
            )

        def as_targets(columns: Array) -> Targets:
            n_outputs = columns.shape[1]
            quantiles = levels * (n_outputs // len(levels)) if levels else ()
            return Targets(scale.to_outputs(columns), n_outputs, loss, quantiles)

        validation = None
        if any(given is not None for given in (X_val, y_val, sample_weight_val)):
            table_val, y_val, weights_val = self._read_rows(X_val, y_val, sample_weight_val, "_val")
            if y_val.shape[1:] != y.shape[1:]:
                raise ValueError(f"y has shape {y.shape}, but y_val has shape {y_val.shape}")
            targets_val = as_targets(_one_for_each_output("y_val", y_val, loss, levels))
            validation = Examples(table_val, targets_val, weights_val)
        training = Examples(table, as_targets(columns), weights)
        self._adopt(self._fit_model(training, validation, groups, started))
        self.target_scale_ = scale
        self.output_shape_ = y.shape[1:] + ((len(levels),) if np.iterable(self.quantiles) else ())
        return self

    def predict(self, X: TableLike) -> Array:
        """The mean or the quantile, with an axis for several targets, then for a list of quantiles.

        Quantiles never cross.
        """
        outputs = self._outputs(X)
        predictions = self.target_scale_.to_predictions(outputs).reshape(-1, *self.output_shape_)
        if levels := self._levels_of_a_target():
            predictions[..., np.argsort(levels)] = np.sort(predictions, axis=-1)
        return predictions

    def score(self, X: TableLike, y: TableLike, sample_weight: TableLike = None) -> float:
        """R², or with quantiles the mean of their D², the share of the pinball loss explained."""
        if self.quantiles is None:
            return float(super().score(X, y, sample_weight))
        levels = np.ravel(self.quantiles)
        predictions = self.predict(X).reshape(len(y), -1, len(levels))
        scores = [
            d2_pinball_score(y, predictions[..., place], sample_weight=sample_weight, alpha=level)
            for place, level in enumerate(levels)
        ]
        return float(np.mean(scores))

    def explain(self, X: TableLike) -> Explanation:
        """Each column's share of `predict`: `values` has an axis for columns after the rows'."""
        shares, base_values = in_target_units(self._attribution(X), self.target_scale_)
        shares = shares.reshape(*shares.shape[:2], *self.output_shape_)
        base_values = base_values.reshape(-1, *self.output_shape_)
        if levels := self._levels_of_a_target():  # where quantiles cross, `predict` swaps them
            rising = np.argsort(base_values + shares.sum(axis=1), axis=-1)
            sources = rising[..., np.argsort(np.argsort(levels))]
            base_values = np.take_along_axis(base_values, sources, -1)
            shares = np.take_along_axis(shares, sources[:, None], -1)
        return Explanation(shares, base_values, list(self.columns_))

    def _levels_of_a_target(self) -> tuple[float, ...]:
        """The quantiles that each target has, if there are several that could cross."""
        levels = self._model().folds[0][0].architecture.quantiles
        return levels[: self.output_shape_[-1]] if levels and min(levels) < max(levels) else ()

    def _onnx_bytes(self) -> bytes:
        from fastnn.estimators.tabular.onnx.graph import regressor_bytes

        return regressor_bytes(self._model(), self.target_scale_, self._levels_of_a_target())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

    def _fitted_state(self) -> TabularRegressorKeys | None:
        if "model_" not in vars(self):
            return None
        return {
            "model": saved_state.model_state(self.model_),
            "target": saved_state.target_state(self.target_scale_),
            "output_shape": self.output_shape_,
        }

    def _restore_fitted(self, fitted: TabularRegressorKeys) -> None:
        super()._restore_fitted(fitted)
        self.target_scale_ = saved_state.target_from(fitted["target"])
        self.output_shape_ = fitted["output_shape"]

    @classmethod
    def _upgraded(cls, state: Any, version: int) -> Any:
        """In version 1, only the parameter showed that one quantile had come in a list."""
        upgraded: Any = super()._upgraded(state, version)
        if np.iterable(state.get("quantiles")):
            upgraded["fitted"]["output_shape"] = upgraded["fitted"]["output_shape"] or (1,)
        return upgraded

    def _check_usable(self) -> None:
        super()._check_usable()
        self._checked_loss()
        saved_state.check_target(self.target_scale_, self.output_shape_, self.model_)


def _one_for_each_output(name: str, y: Array, loss: str, levels: tuple[float, ...]) -> Array:
    """(n_rows, n_outputs): each target, once for each of the quantiles."""
    columns = as_numbers(name, y).astype(np.float64).reshape(len(y), -1)
    if loss == "poisson" and columns.min() < 0:
        raise ValueError(f'{name} has the negative value {columns.min():g}, but loss="poisson"')
    return columns.repeat(len(levels), axis=1) if len(levels) > 1 else columns
