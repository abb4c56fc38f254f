"""The callback that keeps an estimator's curves, and applies scikit-learn's stopping rule."""

import math
from typing import Any

from fastnn.estimators.mlp.parameters import STOCHASTIC_SOLVERS
from fastnn.model.network import Network
from fastnn.training.plateau import Plateau
from fastnn.training.result import Progress

LOWEST_ADAPTIVE_RATE = 1e-6


def start_history(mlp: Any) -> None:
    mlp.n_iter_, mlp.t_, mlp.loss_curve_, mlp.best_loss_ = 0, 0, [], math.inf
    mlp.validation_scores_ = mlp.best_validation_score_ = None


class History:
    def __init__(self, mlp: Any, network: Network, n_rows: int, validates: bool) -> None:
        self._mlp, self._network, self._n_rows, self._validates = mlp, network, n_rows, validates
        self._stochastic = mlp.solver in STOCHASTIC_SOLVERS
        score = mlp.best_validation_score_ if validates else None
        best = mlp.best_loss_ if not validates else None if score is None else -score
        self._plateau = Plateau(math.inf if best is None else best, mlp._no_improvement_count)
        if validates:
            self._plateau.best_params = network.params.copy()
            mlp.validation_scores_, mlp.best_loss_ = list(mlp.validation_scores_ or ()), None
        mlp.n_iter_ = 0

    def rate(self, _epoch: int) -> float:
        return float(self._mlp.learning_rate_init * self._mlp._rate_factor)

    def __call__(self, progress: Progress) -> bool:
        mlp, plateau = self._mlp, self._plateau
        mlp.n_iter_, mlp.loss_, mlp.t_ = progress.n_iter, progress.loss, mlp.t_ + self._n_rows
        mlp.loss_curve_.append(progress.loss)
        self._say(f"Iteration {progress.n_iter}, loss = {progress.loss:.8f}")
        if progress.validation_loss is None:
            plateau.observe(progress.loss, mlp.tol)
            mlp.best_loss_ = plateau.best
        else:
            score = -progress.validation_loss if progress.metric is None else progress.metric
            plateau.observe(-score, mlp.tol, self._network.params)
            mlp.validation_scores_.append(score)
            mlp.best_validation_score_ = -plateau.best
            self._say(f"Validation score: {score:f}")
        if mlp.solver == "sgd" and mlp.learning_rate == "invscaling":
            mlp._rate_factor = (mlp.t_ + 1) ** -mlp.power_t
        stalled = plateau.length > mlp.n_iter_no_change and (self._stochastic or self._validates)
        stop = stalled and self._gives_up()
        mlp._no_improvement_count = plateau.length
        return stop

    def restore_best(self) -> None:
        if self._plateau.best_params is not None:
            self._network.params[:] = self._plateau.best_params

    def _gives_up(self) -> bool:
        mlp = self._mlp
        news = (
            f"{'Validation score' if self._validates else 'Training loss'} did not improve more "
            f"than tol={mlp.tol:f} for {mlp.n_iter_no_change} consecutive epochs."
        )
        adapts = mlp.solver == "sgd" and mlp.learning_rate == "adaptive"
        if not adapts or self.rate(0) <= LOWEST_ADAPTIVE_RATE:
            self._say(f"{news} Stopping.")
            return True
        mlp._rate_factor /= 5
        self._plateau.length = 0
        self._say(f"{news} Setting learning rate to {self.rate(0):f}")
        return False

    def _say(self, line: str) -> None:
        if self._mlp.verbose:
            print(line)
