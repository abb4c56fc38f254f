"""A replacement for scikit-learn's MLPRegressor."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.metaestimators import available_if

from fastnn.estimators.mlp.base import BaseMLP, learns_incrementally
from fastnn.estimators.mlp.fitted import unchanging
from fastnn.estimators.mlp.inputs import Part
from fastnn.model.network import Network
from fastnn.spec.losses import LOSSES
from fastnn.support.arrays import Array, TableLike
from fastnn.support.inputs import as_numbers
from fastnn.support.options import check_choice

REGRESSION_LOSSES = [name for name, loss in LOSSES.items() if not loss.classifies]


class MLPRegressor(RegressorMixin, BaseMLP):
    """scikit-learn's MLPRegressor: the same parameters, methods and attributes, and a few more.

    `loss` may also be "absolute_error", "huber" (with `huber_delta`) or "quantile" (with
    `quantile`), and `solver` may be "lm". See `MLPClassifier` for the rest.
    """

    __module__ = "fastnn"

    def __init__(
        self,
        loss: str = "squared_error",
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
        huber_delta: float = 1.0,
        quantile: float = 0.5,
        residual: bool = False,
        layer_norm: bool = False,
    ) -> None:
        self._keep_parameters(locals())

    @available_if(learns_incrementally)
    def partial_fit(self, X: TableLike, y: TableLike, sample_weight: TableLike = None) -> Self:
        """Train for one epoch on these rows."""
        return self._partial_fit(X, y, sample_weight, None)

    def predict(self, X: TableLike) -> Array:
        return self._predictions_from(self._on_rows(self.network_.predict, X))

    def _predictions_from(self, outputs: Array) -> Array:
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def _settings(self) -> tuple[Any, ...]:
        activation, quantile = unchanging(self.activation), unchanging(self.quantile)
        link = self.__dict__.get("out_activation_")
        return activation, link, self.loss, self.huber_delta, quantile

    def _loss_options(self) -> dict[str, Any]:
        loss = check_choice("loss", self.loss, REGRESSION_LOSSES)
        fitted_link = getattr(self, "out_activation_", "identity")
        if LOSSES[loss].link.name != fitted_link:  # set_params came after the fit
            loss = "poisson" if fitted_link == "exp" else "squared_error"
        return {"loss": loss, "huber_delta": self.huber_delta, "quantile": self.quantile}

    def _start_outputs(self, y: Array, classes: TableLike) -> None:
        self.n_outputs_ = 1 if y.ndim == 1 else y.shape[1]
        self.out_activation_ = LOSSES[check_choice("loss", self.loss, REGRESSION_LOSSES)].link.name

    def _check_continuation(self, y: Array, classes: TableLike, incremental: bool) -> None:
        if self._loss_options()["loss"] != self.loss:
            link = LOSSES[self.network_.loss].link.name
            raise ValueError(f"a model with {link} outputs cannot go on with {self.loss}")

    def _check_usable(self) -> None:
        super()._check_usable()
        set_by_hand = not hasattr(self, "n_outputs_") and not hasattr(self, "out_activation_")
        if not set_by_hand and self.out_activation_ not in ("identity", "exp"):
            raise ValueError("out_activation_ must be 'identity' or 'exp'")

    def _targets(self, y: Array) -> Array:
        return y if y.dtype.kind == "f" else as_numbers("y", y)

    def _has_score(self, held_out: Part) -> bool:
        """R² is undefined for a target that does not vary."""
        targets = held_out.Y if held_out.weights is None else held_out.Y[held_out.weights > 0]
        return bool((targets != targets[:1]).any(axis=0).all())

    def _start_at_constants(self, network: Network, training: Part) -> None:
        targets = training.Y.reshape(len(training.Y), -1)
        constant = (targets == targets[0]).all(axis=0)
        takes_logarithm = self.out_activation_ == "exp"
        if takes_logarithm:
            constant &= targets[0] > 0
        values = targets[0, constant].astype(np.float64)
        network.weights[-1][:, constant] = 0
        network.biases[-1][constant] = np.log(values) if takes_logarithm else values

    def _score(self, targets: Array, outputs: Array, weights: Array | None) -> float:
        """R², as `score` gives it. scikit-learn's checks would take longer than a small epoch."""
        targets = targets.reshape(outputs.shape).astype(np.float64)
        with np.errstate(all="ignore"):
            errors = np.average((targets - outputs) ** 2, 0, weights)
            spreads = np.average((targets - np.average(targets, 0, weights)) ** 2, 0, weights)
            unexplained = errors / spreads
        return float(1 - unexplained.mean()) if np.isfinite(unexplained).all() else -math.inf
