"""How both MLP estimators fit: scikit-learn's random draws and options, handed to `train`."""

import math
import warnings
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.utils import Tags, check_random_state, column_or_1d
from sklearn.utils.validation import validate_data

from fastnn.estimators.conventions import kept_if_refused, using_jobs
from fastnn.estimators.mlp import conversion
from fastnn.estimators.mlp.fitted import FittedMLP
from fastnn.estimators.mlp.history import History, start_history
from fastnn.estimators.mlp.parameters import (
    STOCHASTIC_SOLVERS,
    activation_names,
    hidden_sizes,
    solver_options,
)
from fastnn.model.network import Network
from fastnn.solvers.protocol import DivergenceError, Status
from fastnn.support.arrays import Array, Rows, TableLike, dense
from fastnn.support.inputs import as_weights
from fastnn.training.train import train
from fastnn.training.validation import Split

FLOAT64 = np.dtype(np.float64)


def learns_incrementally(mlp: Any) -> bool:
    if mlp.solver not in STOCHASTIC_SOLVERS:
        raise AttributeError(
            f"partial_fit is only available for stochastic optimizers, and not for {mlp.solver}"
        )
    return True


class BaseMLP(FittedMLP):
    SAVED_ATTRIBUTES: ClassVar[tuple[str, ...]] = (
        *conversion.SHARED_ATTRIBUTES,
        "_optimizer_state",
        "_no_improvement_count",
        "_rate_factor",
        "_weight_seen",
        "_sparse_labels",
    )
    # Beside the optimiser's state, what partial_fit carries from one call to the next.
    _no_improvement_count = 0
    _rate_factor = 1.0
    _weight_seen = (0.0, 0)  # and the rows that it was spread over

    def _keep_parameters(self, arguments: dict[str, Any]) -> None:
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def _start_outputs(self, y: Array, classes: TableLike) -> None:
        """Set `n_outputs_`, `out_activation_` and what else the first targets decide."""
        raise NotImplementedError

    def _targets(
        self, y: Array, weights: Array | None, incremental: bool
    ) -> tuple[Array, Array | None]:
        """Targets and weights for `train`."""
        raise NotImplementedError

    def _strata(self, targets: Array) -> Array | None:
        return None

    def _score(self, targets: Array, outputs: Array, weights: Array | None) -> float:
        raise NotImplementedError

    def _check_continuation(self, y: Array, classes: TableLike, incremental: bool) -> None:
        """Refuse targets that the fitted model cannot go on with."""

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
        held_out = None if X_val is None else (X_val, y_val, sample_weight_val)
        return self._fit((X, y, sample_weight), held_out, None, incremental=False)

    def _fit(self, given: Split, held_out: Split | None, classes: Any, incremental: bool) -> Self:
        options = solver_options(self)
        if incremental and self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True")
        fresh = "coefs_" not in vars(self) or not (self.warm_start or incremental)
        with kept_if_refused(self), using_jobs(self.n_jobs):
            X, y, weights = self._checked(*given, reset=fresh)
            resume = incremental and not fresh and self._can_resume()
            # Seeding takes longer than a partial_fit of one batch, whose order does not matter.
            idle = resume and X.shape[0] <= options["batch_size"]
            shared = isinstance(self.random_state, np.random.RandomState)
            random = None if idle and not shared else check_random_state(self.random_state)
            if fresh:
                self._start_outputs(given[1] if hasattr(given[1], "toarray") else y, classes)
                self._initialize(X, random)
            else:
                self._check_continuation(y, classes, incremental)
            training = (X, *self._targets(y, weights, incremental))
            if held_out is not None:
                X, y, weights = self._checked(*held_out, reset=False)
                held_out = (X, *self._targets(y, weights, False))
            elif self.early_stopping:
                training, held_out = self._split(training, random)
            network = self.network_ if incremental else self._rebuild()  # its loss may be new
            network.optimizer_state = self._optimizer_state if resume else None
            if self.solver in STOCHASTIC_SOLVERS:
                options |= self._epoch_options(training, options["batch_size"], random, resume)
            if incremental:
                options["max_iter"] = 1
            status = self._train(network, training, held_out, options)
        if not incremental and status in (Status.MAX_ITER, Status.MAX_EVALS):
            warnings.warn(self._not_converged(status), ConvergenceWarning, stacklevel=3)
        return self

    def _checked(self, X: TableLike, y: TableLike, weights: TableLike, reset: bool) -> Split:
        rows = None if reset else self._if_clean(X)
        y = np.asarray(y) if type(y) is list or hasattr(y, "to_numpy") else y
        plain = type(y) is np.ndarray and y.dtype.kind in "biufU" and y.ndim in (1, 2)
        if rows is not None and plain and len(y) == len(rows) and _surely_finite(rows, y):
            X = rows
        else:
            X, y = validate_data(self, X, y, accept_sparse="csr", multi_output=True, reset=reset)
            y = dense(y)
        if y.ndim == 2 and y.shape[1] == 1:
            y = column_or_1d(y, warn=True)
        if isinstance(X, np.ndarray) and X.flags.f_contiguous and X.shape[0] > X.shape[1] > 1:
            X = np.ascontiguousarray(X)  # as a frame's values lie, a shuffled row is scattered
        return X, y, None if weights is None else as_weights(weights, X.shape[0], FLOAT64)

    def _initialize(self, X: Rows, random: Any) -> None:
        sizes = [X.shape[1], *hidden_sizes(self), self.n_outputs_]
        dtype = "float32" if X.dtype == np.float32 else "float64"
        activation = activation_names(self.activation)
        network = Network(sizes, activation, dtype=dtype, init="zeros", **self._loss_options())
        factor = 2 if activation == "sigmoid" else 6
        layers = zip(network.weights, network.biases, pairwise(sizes), strict=True)
        for weights, biases, shape in layers:
            bound = math.sqrt(factor / sum(shape))
            weights[:] = random.uniform(-bound, bound, shape)
            biases[:] = random.uniform(-bound, bound, shape[1])
        self._held, self._optimizer_state = None, None
        self.n_layers_, self._no_improvement_count = len(sizes), 0
        self._adopt(network)
        start_history(self)

    def _split(self, whole: Split, random: Any) -> tuple[Split, Split]:
        n_rows = whole[0].shape[0]
        if math.ceil(self.validation_fraction * n_rows) < 2:
            # scikit-learn names a class of one row first, where that is the deeper cause.
            strata = self._strata(whole[1])
            if strata is not None and n_rows > 3:
                train_test_split(strata, test_size=2, stratify=strata, random_state=0)
            raise ValueError(
                f"The validation set is too small: {self.validation_fraction} of {n_rows} samples. "
                "Raise 'validation_fraction', use more data, or set early_stopping=False."
            )
        kept, held = train_test_split(
            np.arange(n_rows),
            random_state=random,
            test_size=self.validation_fraction,
            stratify=self._strata(whole[1]),
        )
        X, Y, weights = whole
        return (
            (X[kept], Y[kept], None if weights is None else weights[kept]),
            (X[held], Y[held], None if weights is None else weights[held]),
        )

    def _can_resume(self) -> bool:
        state, params = self._optimizer_state, self.network_.params
        if state is None or state.solver != self.solver or state.velocity is None:
            return False
        return (state.velocity.shape, state.velocity.dtype) == (params.shape, params.dtype)

    def _epoch_options(
        self, training: Split, batch_size: int, random: Any, resume: bool
    ) -> dict[str, Any]:
        n_rows, weights = training[0].shape[0], training[2]
        if self.batch_size != "auto" and batch_size > n_rows:
            warnings.warn(
                "Got `batch_size` less than 1 or larger than sample size. "
                "It is going to be clipped",
                stacklevel=4,
            )
        options: dict[str, Any] = {"resume": resume, "shuffle": False}
        if not resume:
            self._rate_factor, self._weight_seen = 1.0, (0.0, 0)
            # Without dropout, a draw would only take us off scikit-learn's sequence.
            options["seed"] = random.randint(2**31 - 1) if np.any(self.dropout) else 0
        # Weights are relative to all the rows so far: within one call they could cancel.
        total = self._weight_seen[0] + (n_rows if weights is None else float(weights.sum()))
        self._weight_seen = total, self._weight_seen[1] + n_rows
        options["mean_weight"] = total / self._weight_seen[1]
        if self.shuffle and random is not None:
            order = np.arange(n_rows)
            options["shuffle"] = lambda: random.shuffle(order) or order
        return options

    def _train(
        self, network: Network, training: Split, held_out: Split | None, options: dict[str, Any]
    ) -> Status:
        X, Y, options["sample_weight"] = training
        history = History(self, network, X.shape[0], held_out is not None)
        if self.solver in STOCHASTIC_SOLVERS:
            options["learning_rate"] = history.rate
        if held_out is not None and self.stop_on == "score":
            options["metric"] = lambda targets, outputs: self._score(targets, outputs, held_out[2])
        try:
            result = train(network, X, Y, validation=held_out, callback=history, **options)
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


def _surely_finite(X: Array, y: Array) -> bool:
    """Large inputs are left to scikit-learn, which makes no mask of them."""
    return bool(
        X.size < 100_000 and np.isfinite(X).all() and (y.dtype.kind != "f" or np.isfinite(y).all())
    )
