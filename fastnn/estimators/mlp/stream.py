"""The quick way through `partial_fit`, for one batch after another."""

from operator import itemgetter
from typing import Any

import numpy as np

from fastnn.estimators.conventions import using_jobs, without_gaps
from fastnn.estimators.mlp.history import History, learning_rate
from fastnn.estimators.mlp.inputs import Part, checked_weights, is_plain
from fastnn.estimators.mlp.parameters import batch_size, update_options
from fastnn.estimators.saved import default_parameters
from fastnn.model.network import Network
from fastnn.support.arrays import Array, TableLike
from fastnn.training.stepper import Stepper

# A batch whose loss is this many times the last one's may ruin the weights, though all is finite.
SUSPECT_GROWTH = 100


class Stream:
    """A `Stepper` that is kept from call to call, so that the parameters are checked only once.

    It takes only the ordinary case. For anything else it changes nothing, and `partial_fit` goes
    the long way, which gives the same bits, or the right error.
    """

    def __init__(self, mlp: Any, network: Network) -> None:
        state = network.optimizer_state
        assert state is not None
        self._network, self._state = network, state
        self._stepper = Stepper(network, mlp.solver, **update_options(mlp))
        self._max_rows = batch_size(mlp)
        self._weighs_classes = getattr(mlp, "class_weight", None) is not None
        names = list(default_parameters(type(mlp)))
        self._parameters_in = itemgetter(*names)
        self._parameters = self._parameters_in(vars(mlp))
        # These can change without being replaced.
        containers = [
            value for value in self._parameters if isinstance(value, (list, dict, np.ndarray))
        ]
        self._containers = [(value, repr(value)) for value in containers]
        # Each vector that a step changes, and room for what it held before.
        vectors = network.params, state.velocity, state.variance
        self._backups = [(vector, vector.copy()) for vector in vectors if vector is not None]

    def step(self, mlp: Any, X: TableLike, y: TableLike, sample_weight: TableLike) -> bool:
        """Train on these rows as one batch, or return False."""
        if not self._is_current(mlp):
            return False
        X, y = mlp._if_clean(X), without_gaps("y", y)
        if X is None or len(X) > self._max_rows or not is_plain(y, len(X)):
            return False
        if y.ndim == 2 and (y.shape[1] == 1 or not np.isfinite(y).all()):
            return False
        mlp._warn_if_clipped(len(X))
        n_steps = self._state.n_steps
        for vector, backup in self._backups:
            backup[...] = vector
        try:
            loss, weight_seen = self._update(mlp, X, y, sample_weight)
            is_ordinary = loss <= SUSPECT_GROWTH * (mlp.loss_ + 1)
        except ValueError:
            is_ordinary = False
        if not is_ordinary:
            for vector, backup in self._backups:
                vector[...] = backup
            self._state.n_steps, self._network.optimizer_state = n_steps, self._state
            return False
        self._state.n_epochs += 1
        mlp._weight_seen = weight_seen
        mlp._draw_unused_order(len(X))
        History(mlp, self._network, len(X), None).record(loss, None)
        return True

    def _is_current(self, mlp: Any) -> bool:
        try:
            if self._parameters_in(mlp.__dict__) != self._parameters:
                return False
        except ValueError:  # an array was replaced, and does not compare to one truth value
            return False
        for value, text in self._containers:
            if repr(value) != text:
                return False
        network = self._network
        return (
            mlp.network_ is network
            and network.optimizer_state is self._state is mlp._optimizer_state
        )

    def _update(
        self, mlp: Any, X: Array, y: Array, sample_weight: TableLike
    ) -> tuple[float, tuple[float, int]]:
        """The batch's loss, and the estimator's new `_weight_seen`."""
        stepper, targets = self._stepper, mlp._targets(y)
        weights = checked_weights(sample_weight, len(X))
        if self._weighs_classes:
            batch = Part(X, targets, weights)
            weights = mlp._weighted(batch, batch).weights
        weight_seen = mlp._weight_seen_with(weights, len(X))
        # Setting these checks them, which takes a tenth of a small step.
        if weight_seen[0] != stepper.mean_weight:
            stepper.mean_weight = weight_seen[0]
        if (rate := learning_rate(mlp)) != stepper.learning_rate:
            stepper.learning_rate = rate
        if mlp.n_jobs is None:
            return stepper.step(X, targets, weights), weight_seen
        with using_jobs(mlp.n_jobs):
            return stepper.step(X, targets, weights), weight_seen
