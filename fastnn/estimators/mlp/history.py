"""The callback that keeps an estimator's curves, and applies scikit-learn's stopping rule."""

import math
from typing import Any

from fastnn.estimators.mlp.parameters import stops_when_stalled
from fastnn.model.network import Network
from fastnn.training.checkpoint import Checkpoint
from fastnn.training.plateau import Plateau
from fastnn.training.result import Progress

LOWEST_ADAPTIVE_RATE = 1e-6


def empty_history() -> dict[str, Any]:
    """The attributes of an estimator that has not trained yet."""
    return {
        "n_iter_": 0,
        "t_": 0,
        "loss_curve_": [],
        "best_loss_": math.inf,
        "validation_scores_": None,
        "best_validation_score_": None,
    }


def learning_rate(mlp: Any) -> float:
    scheduled = mlp.solver == "sgd" and mlp.learning_rate != "constant"
    return float(mlp.learning_rate_init * (mlp._rate_factor if scheduled else 1))


class History:
    """`first_score` is None without validation, or else the score that an iteration must beat."""

    def __init__(self, mlp: Any, network: Network, n_rows: int, first_score: float | None) -> None:
        self._mlp, self._network, self._n_rows = mlp, network, n_rows
        self._validates = first_score is not None
        if first_score is None:
            best = math.inf if mlp.best_loss_ is None else mlp.best_loss_
        else:
            best = -first_score
            mlp.validation_scores_, mlp.best_loss_ = list(mlp.validation_scores_ or ()), None
            self._best = Checkpoint.of(self._network)
        self._plateau = Plateau(best, mlp._no_improvement_count)
        mlp.n_iter_ = 0

    def __call__(self, progress: Progress) -> bool:
        score = None
        if progress.validation_loss is not None:
            score = -progress.validation_loss if progress.metric is None else progress.metric
        return self.record(progress.loss, score)

    def record(self, loss: float, score: float | None) -> bool:
        """Take note of an iteration, and return whether to stop."""
        mlp, plateau = self._mlp, self._plateau
        mlp.n_iter_ += 1
        mlp.t_ += self._n_rows
        mlp.loss_ = loss
        mlp.loss_curve_.append(loss)
        if mlp.verbose:
            print(f"Iteration {mlp.n_iter_}, loss = {loss:.8f}")
        if mlp.solver == "sgd" and mlp.learning_rate == "invscaling":
            mlp._rate_factor = (mlp.t_ + 1) ** -mlp.power_t
        if score is None:
            plateau.observe(loss, mlp.tol)
            mlp.best_loss_ = plateau.best
        else:
            if plateau.observe(-score, mlp.tol):
                self._best = Checkpoint.of(self._network)
            mlp.validation_scores_.append(score)
            mlp.best_validation_score_ = -plateau.best
            self._say(f"Validation score: {score:f}")
        stalled = plateau.length > mlp.n_iter_no_change
        stop = stalled and stops_when_stalled(mlp, self._validates) and self._gives_up()
        mlp._no_improvement_count = plateau.length
        return stop

    def restore_best(self) -> None:
        """The weights of the best validation score, with the optimiser's state of that moment."""
        if self._validates:
            self._best.restore(self._network)

    def _gives_up(self) -> bool:
        mlp = self._mlp
        news = (
            f"{'Validation score' if self._validates else 'Training loss'} did not improve more "
            f"than tol={mlp.tol:f} for {mlp.n_iter_no_change} consecutive epochs."
        )
        adapts = mlp.solver == "sgd" and mlp.learning_rate == "adaptive"
        if not adapts or learning_rate(mlp) <= LOWEST_ADAPTIVE_RATE:
            self._say(f"{news} Stopping.")
            return True
        mlp._rate_factor /= 5
        self._plateau.length = 0
        self._say(f"{news} Setting learning rate to {learning_rate(mlp):f}")
        return False

    def _say(self, line: str) -> None:
        if self._mlp.verbose:
            print(line)
