"""All that a solver sees: a network, data and a penalty, as a function of the flat parameters."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np

from fastnn.backends.interface import Dataset, Rule, Units
from fastnn.backends.state import OptimizerState
from fastnn.model.dataset import frozen_layers
from fastnn.model.network import Network
from fastnn.objectives import rows as local
from fastnn.objectives.batches import batches, epoch_order
from fastnn.objectives.columns import Ranges
from fastnn.objectives.own_loss import LossFunction
from fastnn.support.arrays import Array, TableLike, aligned_zeros
from fastnn.support.caching import cached_property
from fastnn.support.inputs import as_numbers, check_total_weight
from fastnn.support.options import check_number


class BaseObjective(ABC):
    """Subclasses say where the rows are, and how to sum over them."""

    def __init__(
        self,
        network: Network,
        l2: float,
        n_rows: int,
        total_weight: float,
        own_loss: LossFunction | None,
        frozen: Iterable[int],
    ) -> None:
        self.network, self.l2 = network, check_number("l2", l2)
        self.n_rows, self.total_weight = n_rows, check_total_weight(total_weight)
        self.own_loss = own_loss  # replaces the network's
        self.frozen = frozen_layers(network.architecture, frozen)
        self.units: Units | None = None

    def in_units(self, network: Network, units: Units, l2: float) -> Self:
        """The same rows, read in other units, for a network that works in those."""
        restated = copy.copy(self)
        vars(restated).pop("trial", None)
        restated.network, restated.units, restated.l2 = network, units, l2
        return restated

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

    def batch_value(self, network: Network, batch: Dataset, gradient: Array | None) -> float:
        """An unbiased estimate of the objective from some of its rows, and of its gradient."""
        share = len(batch.Y) / self.n_rows
        weight, l2 = share * self.total_weight, share * self.l2
        return local.evaluate(network, batch, self.own_loss, weight, l2, gradient)

    def gauss_newton(self, network: Network, seconds: float = math.inf) -> Array | None:
        """The Gauss-Newton approximation of the Hessian under the squared error.

        It is in float64, with a row and a column for each trainable parameter. Returns None if the
        time runs out.
        """
        matrix = self.sum_jacobian_products(network.copy(np.float64), seconds)
        if matrix is None:
            return None
        matrix[np.diag_indices_from(matrix)] += self.penalties()
        return matrix[np.ix_(self.trainable(), self.trainable())] if self.frozen else matrix

    def penalties(self) -> Array:
        """(n_params,): the multiple of each parameter's half square that the objective holds."""
        return self.l2 / self.total_weight * local.penalties(self.network, self.units)

    def trainable(self) -> Array:
        """(n_params,): False for the parameters of frozen layers."""
        mask = np.ones(len(self.network.params), bool)
        for tensor in self.network.architecture.tensors:
            if tensor.number in self.frozen:
                mask[tensor.span] = False
        return mask

    def least_output_weight(self) -> float:
        """At most 1: the least share of the loss, and so of the gradient, that an output has."""
        weights = self.units.output_weights if self.units else None
        return 1.0 if weights is None else min(float(weights.min()), 1.0)

    def batches(self, rule: Rule, state: OptimizerState) -> Iterator[Dataset]:
        """One epoch's batches, as `descend` would take them."""
        for block in self.blocks(rule.shuffle, state):
            yield from batches(block, rule.batch_size, epoch_order(len(block.Y), rule, state))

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
    def ranges(self) -> tuple[Ranges, Ranges]:
        """Of the inputs and of the targets, as they were given."""

    @abstractmethod
    def blocks(self, shuffle: bool, state: OptimizerState) -> Iterator[Dataset]:
        """All the rows, in parts that this process can hold."""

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
