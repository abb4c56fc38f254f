"""A network, data and a penalty, as a function of the flat parameters."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from fastnn.backends.interface import Dataset, Rule
from fastnn.backends.state import OptimizerState
from fastnn.model.dataset import as_dataset
from fastnn.model.network import Network
from fastnn.model.passes import evaluate, passes_of, require_finite
from fastnn.support.arrays import Array, TableLike, aligned_zeros, dense, row_tiles
from fastnn.support.inputs import as_numbers, check_total_weight
from fastnn.support.options import check_number


class BaseObjective(ABC):
    """All that a solver sees. Subclasses say where the rows are, and how to sum over them."""

    def __init__(self, network: Network, l2: float, n_rows: int, total_weight: float) -> None:
        self.network, self.l2 = network, check_number("l2", l2)
        self.n_rows, self.total_weight = n_rows, check_total_weight(total_weight)

    @cached_property
    def trial(self) -> Network:
        """Holds the points being tried, so that the user's network never does."""
        return self.network.copy()

    @property
    def x0(self) -> Array:
        """The network's parameters, copied into the float64 that SciPy needs."""
        return self.network.params.astype(np.float64)

    def __call__(self, params: TableLike) -> tuple[float, Array]:
        """The value at `params`, and a new float64 gradient."""
        value, gradient = self.value_and_gradient(self.at(params))
        return value, gradient.astype(np.float64, copy=False)

    def at(self, params: TableLike) -> Network:
        """The trial network, set to `params`."""
        params, held = as_numbers("params", params), self.trial.params
        if params.shape != held.shape:
            raise ValueError(f"params must have shape {held.shape}, got {params.shape}")
        with np.errstate(over="ignore"):
            held[:] = params
        return self.trial

    def value(self, network: Network) -> float:
        return self.evaluate(network, None)

    def value_and_gradient(self, network: Network) -> tuple[float, Array]:
        gradient = aligned_zeros(len(network.params), network.dtype)
        return self.evaluate(network, gradient), gradient

    def gauss_newton(self, network: Network) -> Array:
        """The Gauss-Newton approximation of the Hessian under the squared error."""
        penalties = np.zeros(len(network.params))
        for weights in network.architecture.split(penalties)[0]:
            weights[:] = self.l2
        matrix = self.sum_jacobian_products(network.copy(np.float64))
        matrix[np.diag_indices_from(matrix)] += penalties
        matrix /= self.total_weight
        return matrix

    @abstractmethod
    def evaluate(self, network: Network, gradient: Array | None) -> float:
        """The objective's value. Its gradient overwrites `gradient`."""

    @abstractmethod
    def sum_jacobian_products(self, network: Network) -> Array:
        """The weighted sum over rows of J.T @ J, for the Jacobian by the parameters."""

    @abstractmethod
    def sample(self, rows: Array) -> tuple[Array, Array]:
        """The inputs, dense, and the weights of some rows."""

    @abstractmethod
    def outputs_and_targets(self, network: Network) -> tuple[Array, Array]: ...

    @abstractmethod
    def descend(
        self,
        network: Network,
        rule: Rule,
        state: OptimizerState,
        order: Array | None,
        rates: Array,
        seconds: float,
    ) -> list[float]:
        """As `fastnn.backends.interface.Passes.descend`."""


def sum_jacobian_products(data: Dataset, network: Network) -> Array:
    passes, n_threads = passes_of(network)
    n_params = len(network.params)
    total = np.zeros((n_params, n_params))
    for rows in row_tiles(data.X.shape[0], n_params * network.sizes[-1], 256):
        jacobian = passes.parameter_jacobian(dense(data.X[rows]), n_threads)
        if data.weights is not None:
            jacobian *= np.sqrt(data.weights[rows], dtype=np.float64)
        jacobian = jacobian.reshape(n_params, -1)
        total += jacobian @ jacobian.T
    return total


def sample(data: Dataset, rows: Array) -> tuple[Array, Array]:
    return dense(data.X[rows]), np.ones(len(rows)) if data.weights is None else data.weights[rows]


class Objective(BaseObjective):
    """The training objective on data in memory or on disk, for any optimiser.

    `scipy.optimize.minimize(objective, objective.x0, jac=True)` works as it stands, and leaves the
    network alone: set `network.params` to the solution.
    """

    def __init__(
        self,
        network: Network,
        X: TableLike,
        Y: TableLike,
        l2: float = 0.0,
        sample_weight: TableLike = None,
        label_smoothing: float = 0.0,
    ) -> None:
        data = as_dataset(network.architecture, network.dtype, X, Y, sample_weight, label_smoothing)
        require_finite(network, "X", data.X)
        super().__init__(network, l2, data.X.shape[0], data.total_weight)
        self._data, self._architecture = data, network.architecture

    def _data_for(self, network: Network) -> Dataset:
        if network.architecture is not self._architecture:
            raise ValueError("this objective's data was checked for another network")
        return self._data

    def evaluate(self, network: Network, gradient: Array | None) -> float:
        return evaluate(network, self._data_for(network), self.total_weight, self.l2, gradient)

    def sum_jacobian_products(self, network: Network) -> Array:
        return sum_jacobian_products(self._data_for(network), network)

    def sample(self, rows: Array) -> tuple[Array, Array]:
        return sample(self._data, rows)

    def outputs_and_targets(self, network: Network) -> tuple[Array, Array]:
        return network.predict(self._data.X), self._data.Y

    def descend(self, network: Network, *step: Any) -> list[float]:
        passes, n_threads = passes_of(network)
        rule, state, order, rates, seconds = step
        data = self._data_for(network)
        return passes.descend(data, rule, state, order, rates, seconds, n_threads)
