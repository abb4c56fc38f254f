"""All that a solver sees: a network, data and a penalty, as a function of the flat parameters."""

import math
from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from fastnn.backends.interface import Dataset, Rule
from fastnn.backends.state import OptimizerState
from fastnn.model.network import Network
from fastnn.support.arrays import Array, TableLike, aligned_zeros
from fastnn.support.inputs import as_numbers, check_total_weight
from fastnn.support.options import check_number


class BaseObjective(ABC):
    """Subclasses say where the rows are, and how to sum over them."""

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

    def gauss_newton(self, network: Network, seconds: float = math.inf) -> Array | None:
        """The Gauss-Newton approximation of the Hessian under the squared error.

        It is (n_params, n_params), in float64. Returns None if the time runs out.
        """
        matrix = self.sum_jacobian_products(network.copy(np.float64), seconds)
        if matrix is None:
            return None
        matrix[np.diag_indices_from(matrix)] += self.penalties()
        matrix /= self.total_weight
        return matrix

    def penalties(self) -> Array:
        """(n_params,): the multiple of each parameter's half square that is added to the losses."""
        penalties = np.zeros(len(self.network.params))
        for tensor in self.network.architecture.tensors:
            if tensor.penalized:
                penalties[tensor.span] = self.l2
        return penalties

    def sample(self, count: int) -> Dataset:
        """Up to `count` rows in memory, the same at each call."""
        if count >= self.n_rows:
            return self.take(np.arange(self.n_rows))
        # Evenly spaced rows could fall in step with a cycle in the data.
        rows = np.random.default_rng(0).choice(self.n_rows, count, replace=False, shuffle=False)
        return self.take(np.sort(rows))

    @abstractmethod
    def evaluate(self, network: Network, gradient: Array | None) -> float:
        """The objective's value. Its gradient overwrites `gradient`."""

    @abstractmethod
    def sum_jacobian_products(self, network: Network, seconds: float) -> Array | None:
        """As `fastnn.objectives.rows.sum_jacobian_products`, over all the rows."""

    @abstractmethod
    def take(self, rows: Array) -> Dataset:
        """The rows with these numbers, which ascend, in memory."""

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
