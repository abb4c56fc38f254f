"""How both MLP estimators fit: scikit-learn's random draws and options, handed to `train`."""

import math
import warnings
from typing import Any, Self

import numpy as np
from numpy.random import RandomState
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state

from fastnn.backends.state import OptimizerState
from fastnn.estimators.conventions import using_jobs
from fastnn.estimators.mlp import conversion
from fastnn.estimators.mlp.fitted import NORM_TENSORS, FittedMLP
from fastnn.estimators.mlp.history import History, empty_history, learning_rate
from fastnn.estimators.mlp.inputs import Part, checked_data
from fastnn.estimators.mlp.parameters import (
    SCHEDULED_SOLVERS,
    STOCHASTIC_SOLVERS,
    batch_size,
    check_parameters,
    solver_options,
)
from fastnn.estimators.mlp.rollback import Rollback
from fastnn.estimators.mlp.start import MAX_SEED, new_network
from fastnn.estimators.mlp.stream import Stream
from fastnn.estimators.mlp.validation import score_now, split, validation_options
from fastnn.model.network import Network
from fastnn.solvers import SOLVERS
from fastnn.solvers.protocol import DivergenceError, Status
from fastnn.support.arrays import Array, Rows, TableLike
from fastnn.training.train import train


def learns_incrementally(mlp: Any) -> bool:
    if mlp.solver not in STOCHASTIC_SOLVERS:
        raise AttributeError(
            f"partial_fit is only available for stochastic optimizers, and not for {mlp.solver}"
        )
    return True


class BaseMLP(FittedMLP):
    # What one call to partial_fit, or to fit with warm_start, carries to the next.
    _optimizer_state: OptimizerState | None = None
    _no_improvement_count = 0
    _rate_factor = 1.0
    _weight_seen = (0.0, 0)  # the mean weight of the rows so far, and their number
    _split_random_state: RandomState | None = None  # as it was before it drew the validation rows
    _stream: Stream | None = None

    def _keep_parameters(self, arguments: dict[str, Any]) -> None:
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def _start_outputs(self, y: Array, classes: TableLike) -> None:
        """Set `n_outputs_`, `out_activation_` and what else the first targets decide."""
        raise NotImplementedError

    def _check_continuation(self, y: Array, classes: TableLike, incremental: bool) -> None:
        """Refuse targets that the fitted model cannot go on with."""
        raise NotImplementedError

    def _knows(self, classes: TableLike) -> bool:
        """Whether `partial_fit`'s `classes` are surely the fitted ones."""
        return classes is None

    def _targets(self, y: Array) -> Array:
        """As `train` takes them."""
        raise NotImplementedError

    def _weighted(self, part: Part, training: Part) -> Part:
        """With any class weights applied. The training rows decide what they are."""
        return part

    def _strata(self, targets: Array) -> Array | None:
        return None

    def _has_score(self, held_out: Part) -> bool:
        """Whether `_score` tells a better model from a worse one on these rows."""
        return True

    def _start_at_constants(self, network: Network, training: Part) -> None:
        """Make each output whose target never varies give that target from the start."""

    def _score(self, targets: Array, outputs: Array, weights: Array | None) -> float:
        raise NotImplementedError

    def fit(
        self,
        X: TableLike,
        y: TableLike,
        sample_weight: TableLike = None,
        *,
        X_val: TableLike = None,
        y_val: TableLike = None,
        sample_weight_val: TableLike = None,
    ) -> Self:
        """Train the model. Giving `X_val` and `y_val` turns early stopping on, with those rows."""
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("a validation set needs both X_val and y_val")
        check_parameters(self)
        network = self._network_to_continue() if self.warm_start else None
        warm = network is not None
        self.__dict__.pop("_stream", None)
        with Rollback(self, network) as rollback, using_jobs(self.n_jobs):
            random = check_random_state(self.random_state)
            network, given = self._prepare(network, X, y, sample_weight, random)
            training, held_out = self._weighted(given, given), None
            if X_val is not None:
                X_val, y_val, weights = checked_data(self, X_val, y_val, sample_weight_val, False)
                held_out = self._weighted(Part(X_val, self._targets(y_val), weights), given)
            elif self.early_stopping:
                training, held_out = split(self, training, random)
            network.optimizer_state = None
            options = solver_options(self)
            if self.solver in STOCHASTIC_SOLVERS:
                options |= self._epoch_options(training, random, resume=False)
            elif self.solver in SCHEDULED_SOLVERS:
                options["seed"] = random.randint(MAX_SEED)
            first_score = None
            if held_out is not None:
                options |= validation_options(self, held_out)
                first_score = score_now(network, held_out, options) if warm else -math.inf
                # A solver that fits the start to the data does this too, unless it was written to.
                fits_start = SOLVERS[self.solver].unit_tolerance is not None
                if not (warm or fits_start or self._has_score(held_out)):
                    self._start_at_constants(network, training)
            rollback.training_has_begun = True
            status = self._train(network, training, first_score, options)
        if status in (Status.MAX_ITER, Status.MAX_EVALS) and self.solver not in SCHEDULED_SOLVERS:
            warnings.warn(self._not_converged(status), ConvergenceWarning, stacklevel=2)
        return self

    def _partial_fit(
        self, X: TableLike, y: TableLike, sample_weight: TableLike, classes: TableLike
    ) -> Self:
        stream = self._stream
        if stream is not None and self._knows(classes) and stream.step(self, X, y, sample_weight):
            return self
        check_parameters(self)
        if self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True")
        network = self._network_to_continue()
        self.__dict__.pop("_stream", None)
        with Rollback(self, network) as rollback, using_jobs(self.n_jobs):
            resume = network is not None and self._can_resume(network)
            random = check_random_state(self.random_state)
            network, given = self._prepare(network, X, y, sample_weight, random, classes, True)
            training = self._weighted(given, given)
            if not resume:
                network.optimizer_state = None
            options = solver_options(self) | self._epoch_options(training, random, resume)
            is_one_batch = given.X.shape[0] <= batch_size(self)
            if is_one_batch:
                options["shuffle"] = False
                self._draw_unused_order(given.X.shape[0])
            rollback.training_has_begun = True
            self._train(network, training, None, options | {"max_iter": 1})
            if is_one_batch and isinstance(given.X, np.ndarray):
                self._stream = Stream(self, network)
        return self

    def _draw_unused_order(self, n_rows: int) -> None:
        """One batch needs no shuffling. But a generator that others share must move on as it does
        in scikit-learn. An integer seed starts anew at each call, so it needs nothing."""
        random = np.random if self.random_state is None else self.random_state
        if self.shuffle and hasattr(random, "shuffle"):
            random.shuffle(np.empty(n_rows))

    def _network_to_continue(self) -> Network | None:
        attributes = self.__dict__
        if "coefs_" not in attributes:
            return None
        network = self.network_
        network.optimizer_state = self._optimizer_state
        for name in ("residual", "layer_norm"):
            if attributes[name] != getattr(network.architecture, name):
                raise ValueError(
                    f"a model that was fitted with {name}={not attributes[name]} cannot go on with "
                    f"{name}={attributes[name]}"
                )
        for name, value in empty_history().items():  # weights that were set by hand have none
            attributes.setdefault(name, value)
        return network

    def _prepare(
        self,
        network: Network | None,
        X: TableLike,
        y: TableLike,
        sample_weight: TableLike,
        random: Any,
        classes: TableLike = None,
        incremental: bool = False,
    ) -> tuple[Network, Part]:
        """Check the data, and start a new model unless there is a network to go on with."""
        X, dense_y, weights = checked_data(self, X, y, sample_weight, reset=network is None)
        if network is None:
            self._start_outputs(y if hasattr(y, "toarray") else dense_y, classes)
            network = self._initialize(X, random)
        else:
            self._check_continuation(dense_y, classes, incremental)
        return network, Part(X, self._targets(dense_y), weights)

    def _initialize(self, X: Rows, random: RandomState) -> Network:
        network = new_network(self, X, random)
        for name in ("_held", "_split_random_state", *NORM_TENSORS):
            self.__dict__.pop(name, None)
        self.__dict__.update(empty_history())
        self.n_layers_ = len(network.sizes)
        self._no_improvement_count, self._optimizer_state = 0, None
        self._adopt(network)
        return network

    def _can_resume(self, network: Network) -> bool:
        state, params = self._optimizer_state, network.params
        if state is None or state.solver != self.solver or state.velocity is None:
            return False
        return (state.velocity.shape, state.velocity.dtype) == (params.shape, params.dtype)

    def _epoch_options(self, training: Part, random: RandomState, resume: bool) -> dict[str, Any]:
        n_rows = training.X.shape[0]
        self._warn_if_clipped(n_rows)
        options: dict[str, Any] = {"resume": resume, "shuffle": False}
        options["learning_rate"] = lambda _epoch: learning_rate(self)
        if not resume:
            self._rate_factor, self._weight_seen = 1.0, (0.0, 0)
            # Without dropout, a draw would only take us off scikit-learn's sequence.
            options["seed"] = random.randint(MAX_SEED) if np.any(self.dropout) else 0
        self._weight_seen = self._weight_seen_with(training.weights, n_rows)
        options["mean_weight"] = self._weight_seen[0]
        if self.shuffle:
            order = np.arange(n_rows)
            options["shuffle"] = lambda: _shuffled(order, random)
        return options

    def _warn_if_clipped(self, n_rows: int) -> None:
        if self.batch_size != "auto" and self.batch_size > n_rows:
            warnings.warn(
                "Got `batch_size` less than 1 or larger than sample size. "
                "It is going to be clipped",
                stacklevel=4,
            )

    def _weight_seen_with(self, weights: Array | None, n_rows: int) -> tuple[float, int]:
        """Weights are relative to the mean of all rows so far: in one call they could cancel."""
        mean, n_seen = self._weight_seen
        n_seen += n_rows
        # Divided first, so that huge weights cannot overflow.
        new_mean = 1.0 if weights is None else float((weights / n_rows).sum())
        return mean + (new_mean - mean) * (n_rows / n_seen), n_seen

    def _train(
        self, network: Network, training: Part, first_score: float | None, options: dict[str, Any]
    ) -> Status:
        X, Y, weights = training
        history = History(self, network, X.shape[0], first_score)
        try:
            result = train(network, X, Y, sample_weight=weights, callback=history, **options)
        except DivergenceError as error:
            raise DivergenceError(
                "Solver produced non-finite parameter weights. The input data may contain large "
                f"values and need to be preprocessed. {error}"
            ) from None
        finally:
            history.restore_best()
            self._optimizer_state = network.optimizer_state
        self.loss_ = result.loss
        return result.status

    def _not_converged(self, status: Status) -> str:
        if self.solver in STOCHASTIC_SOLVERS:
            return (
                f"Stochastic Optimizer: Maximum iterations ({self.max_iter}) reached and the "
                "optimization hasn't converged yet."
            )
        limit = "max_iter" if status is Status.MAX_ITER else "max_fun"
        return (
            f"{self.solver} failed to converge after {self.n_iter_} iteration(s). Raise {limit}, "
            "or scale the data."
        )

    @classmethod
    def from_sklearn(cls, mlp: Any) -> Self:
        """Copy scikit-learn's fitted estimator of the same name, all but its optimiser's state."""
        ours: Self = conversion.from_sklearn(cls, mlp)
        return ours

    def to_sklearn(self) -> Any:
        """A copy as scikit-learn's estimator of the same name, all but the optimiser's state."""
        return conversion.to_sklearn(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _shuffled(order: Array, random: RandomState) -> Array:
    """In place, as each of scikit-learn's epochs shuffles the order of the one before."""
    random.shuffle(order)
    return order
