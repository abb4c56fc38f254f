"""How both MLP estimators fit: scikit-learn's random draws and options, handed to `train`."""

import copy
import math
import warnings
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.random import RandomState
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.utils import Tags, check_random_state

from fastnn.backends.state import OptimizerState
from fastnn.estimators.conventions import relative_weights, using_jobs
from fastnn.estimators.mlp import conversion
from fastnn.estimators.mlp.fitted import NORM_TENSORS, FittedMLP
from fastnn.estimators.mlp.history import History, empty_history, learning_rate
from fastnn.estimators.mlp.inputs import checked_data
from fastnn.estimators.mlp.parameters import (
    SCHEDULED_SOLVERS,
    STOCHASTIC_SOLVERS,
    activation_names,
    batch_size,
    check_parameters,
    hidden_sizes,
    solver_options,
)
from fastnn.estimators.mlp.rollback import Rollback
from fastnn.model.initialization import mark_as_drawn
from fastnn.model.network import Network
from fastnn.solvers.protocol import DivergenceError, Status
from fastnn.support.arrays import Array, Rows, TableLike
from fastnn.training.train import train

MAX_SEED = 2**31 - 1


class Part(NamedTuple):
    """The training rows or the validation rows, as `train` takes them."""

    X: Rows  # (n_rows, n_features)
    Y: Array  # (n_rows,) or (n_rows, n_outputs)
    weights: Array | None  # (n_rows,)

    def take(self, rows: Array) -> "Part":
        return Part(
            self.X[rows], self.Y[rows], None if self.weights is None else self.weights[rows]
        )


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

    def _keep_parameters(self, arguments: dict[str, Any]) -> None:
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def _start_outputs(self, y: Array, classes: TableLike) -> None:
        """Set `n_outputs_`, `out_activation_` and what else the first targets decide."""
        raise NotImplementedError

    def _check_continuation(self, y: Array, classes: TableLike, incremental: bool) -> None:
        """Refuse targets that the fitted model cannot go on with."""
        raise NotImplementedError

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
        with Rollback(self, network) as rollback, using_jobs(self.n_jobs):
            random = check_random_state(self.random_state)
            network, given = self._prepare(network, X, y, sample_weight, random)
            training, held_out = self._weighted(given, given), None
            if X_val is not None:
                X_val, y_val, weights = checked_data(self, X_val, y_val, sample_weight_val, False)
                held_out = self._weighted(Part(X_val, self._targets(y_val), weights), given)
            elif self.early_stopping:
                training, held_out = self._split(training, random)
            network.optimizer_state = None
            options = solver_options(self)
            if self.solver in STOCHASTIC_SOLVERS:
                options |= self._epoch_options(training, random, resume=False)
            elif self.solver in SCHEDULED_SOLVERS:
                options["seed"] = random.randint(MAX_SEED)
            first_score = None
            if held_out is not None:
                options |= self._validation_options(held_out)
                first_score = _score_now(network, held_out, options) if warm else -math.inf
                if not warm and not self._has_score(held_out):
                    self._start_at_constants(network, training)
            rollback.training_has_begun = True
            status = self._train(network, training, first_score, options)
        if status in (Status.MAX_ITER, Status.MAX_EVALS) and self.solver not in SCHEDULED_SOLVERS:
            warnings.warn(self._not_converged(status), ConvergenceWarning, stacklevel=2)
        return self

    def _partial_fit(
        self, X: TableLike, y: TableLike, sample_weight: TableLike, classes: TableLike
    ) -> Self:
        check_parameters(self)
        if self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True")
        network = self._network_to_continue()
        with Rollback(self, network) as rollback, using_jobs(self.n_jobs):
            resume = network is not None and self._can_resume(network)
            random = None if resume else check_random_state(self.random_state)
            network, given = self._prepare(network, X, y, sample_weight, random, classes, True)
            training = self._weighted(given, given)
            # Seeding takes longer than one batch, whose order does not matter. A generator that
            # others share must still be drawn from, as scikit-learn does.
            own_seed = isinstance(self.random_state, Integral)
            if random is None and not (own_seed and given.X.shape[0] <= batch_size(self)):
                random = check_random_state(self.random_state)
            if not resume:
                network.optimizer_state = None
            options = solver_options(self) | self._epoch_options(training, random, resume)
            rollback.training_has_begun = True
            self._train(network, training, None, options | {"max_iter": 1})
        return self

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
        sizes = [X.shape[1], *hidden_sizes(self), self.n_outputs_]
        activation = activation_names(self.activation)
        options = self._loss_options()
        options.update(residual=self.residual, layer_norm=self.layer_norm)
        options["dtype"] = "float32" if X.dtype == np.float32 else "float64"
        # scikit-learn's start does not suit what it lacks.
        is_deep = self.residual or self.layer_norm
        if is_deep or self.solver in SCHEDULED_SOLVERS or "sin" in np.ravel(activation).tolist():
            network = Network(sizes, activation, seed=random.randint(MAX_SEED), **options)
        else:
            network = Network(sizes, activation, init="zeros", **options)
            _draw_as_scikit_learn(network, 2 if activation == "sigmoid" else 6, random)
        for name in ("_held", "_split_random_state", *NORM_TENSORS):
            self.__dict__.pop(name, None)
        self.__dict__.update(empty_history())
        self.n_layers_, self._no_improvement_count, self._optimizer_state = len(sizes), 0, None
        self._adopt(network)
        return network

    def _split(self, whole: Part, random: RandomState) -> tuple[Part, Part]:
        n_rows, strata = whole.X.shape[0], self._strata(whole.Y)
        if math.ceil(self.validation_fraction * n_rows) < 2:
            # scikit-learn names a class of one row first, where that is the deeper cause.
            if strata is not None and n_rows > 3:
                train_test_split(strata, test_size=2, stratify=strata, random_state=0)
            raise ValueError(
                f"The validation set is too small: {self.validation_fraction} of {n_rows} samples. "
                "Raise 'validation_fraction', use more data, or set early_stopping=False."
            )
        if self._split_random_state is None:
            self._split_random_state = copy.deepcopy(random)
        else:  # a warm start holds out the rows that the model has not been trained on
            random = copy.deepcopy(self._split_random_state)
        kept, held = train_test_split(
            np.arange(n_rows),
            random_state=random,
            test_size=self.validation_fraction,
            stratify=strata,
        )
        return whole.take(kept), whole.take(held)

    def _can_resume(self, network: Network) -> bool:
        state, params = self._optimizer_state, network.params
        if state is None or state.solver != self.solver or state.velocity is None:
            return False
        return (state.velocity.shape, state.velocity.dtype) == (params.shape, params.dtype)

    def _epoch_options(self, training: Part, random: Any, resume: bool) -> dict[str, Any]:
        n_rows = training.X.shape[0]
        if self.batch_size != "auto" and self.batch_size > n_rows:
            warnings.warn(
                "Got `batch_size` less than 1 or larger than sample size. "
                "It is going to be clipped",
                stacklevel=3,
            )
        options: dict[str, Any] = {"resume": resume, "shuffle": False}
        options["learning_rate"] = lambda _epoch: learning_rate(self)
        if not resume:
            self._rate_factor, self._weight_seen = 1.0, (0.0, 0)
            # Without dropout, a draw would only take us off scikit-learn's sequence.
            options["seed"] = random.randint(MAX_SEED) if np.any(self.dropout) else 0
        options["mean_weight"] = self._observe_weights(training.weights, n_rows)
        if self.shuffle and random is not None:
            order = np.arange(n_rows)
            options["shuffle"] = lambda: random.shuffle(order) or order
        return options

    def _observe_weights(self, weights: Array | None, n_rows: int) -> float:
        """The mean weight of all rows so far. Relative to one call's own, weights could cancel."""
        mean, n_seen = self._weight_seen
        n_seen += n_rows
        # Divided first, so that huge weights cannot overflow.
        new_mean = 1.0 if weights is None else float((weights / n_rows).sum())
        mean += (new_mean - mean) * (n_rows / n_seen)
        self._weight_seen = mean, n_seen
        return mean

    def _validation_options(self, held_out: Part) -> dict[str, Any]:
        options: dict[str, Any] = {"validation": tuple(held_out)}
        if self.stop_on == "score" and self._has_score(held_out):
            weights = relative_weights(held_out.weights)
            options["metric"] = lambda targets, outputs: self._score(targets, outputs, weights)
        return options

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


def _draw_as_scikit_learn(network: Network, factor: int, random: RandomState) -> None:
    """Glorot and Bengio, "Understanding the Difficulty of Training Deep Networks", 2010."""
    layers = zip(network.weights, network.biases, pairwise(network.sizes), strict=True)
    for weights, biases, shape in layers:
        bound = math.sqrt(factor / sum(shape))
        weights[:] = random.uniform(-bound, bound, shape)
        biases[:] = random.uniform(-bound, bound, shape[1])
    mark_as_drawn(network)


def _score_now(network: Network, held_out: Part, options: dict[str, Any]) -> float:
    """What a warm start has to beat. An earlier fit's best score may be of other rows."""
    X, Y, weights = held_out
    loss = network.loss_and_grad(X, Y, sample_weight=weights)[0]  # which also checks the rows
    return float(options["metric"](Y, network.predict(X))) if "metric" in options else -loss
